"""What `submit --workdir` packs, compared with what git would add, and what a pod then finds."""

import io
import os
import random
import subprocess
import sys
import tarfile

import pytest

from sliceway.api.errors import InputError
from sliceway.cli.workdir import packing
from sliceway.cli.workdir.packing import pack
from sliceway.render import workdir

IGNORES = {
    ".gitignore": "*.log\n!keep.log\n/top.txt\nbuild/\n!build/kept.py\ndata/*\n!data/small\n**/cache\n"
    "\\#x\nbad\\\n!\napp/data/**\n!app/data/**/\n!app/data/**/*.py\n",
    "app/.gitignore": "\ufeff!debug.log\r\n/local.py\r\n*.tmp   \r\n# comment\r\n",
    "app/only/.gitignore": "*\n!*/\n!*.py\n",
    ".venv/.gitignore": "*\n",
    ".git/info/exclude": "mine.txt\n",
}
NAMES = (
    *("a.py", "a.log", "keep.log", "debug.log", "top.txt", "local.py", "mine.txt", "x.tmp", "#x", "é ü.py"),
    *("build/kept.py", "data/big", "data/small/a.py", "data/small/a.log", "deep/cache/a.py", "sub/build"),
)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def names(folder):
    with tarfile.open(fileobj=io.BytesIO(pack(folder).content)) as tar:
        return sorted(tar.getnames())


def unpack(archive, folder):
    write(
        folder / "pieces", {"00": archive.content[:50], "01": archive.content[50:], "..data": "the kubelet's"}
    )
    arguments = [folder / "pieces", archive.upload.digest, folder / "dest"]
    command = [sys.executable, "-m", "sliceway.worker.workdir", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("inside", ["", "app", "app/only"])
def test_the_files_are_those_that_git_would_add(tmp_path, inside):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, env=env, check=True)
    write(tmp_path, IGNORES)
    write(tmp_path, {f"{at}{name}": "" for at in ("", "app/", "app/only/", ".venv/") for name in NAMES})

    command = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
    listed = subprocess.check_output(command, cwd=tmp_path / inside, env=env, text=True)
    assert names(tmp_path / inside) == sorted(listed.split("\0")[:-1])


def test_gitignore_counts_outside_a_repository_and_an_ignored_folder_can_still_be_named(tmp_path):
    write(tmp_path, {".gitignore": "out/\n", "a.py": "", "out/run/b.py": ""})
    assert names(tmp_path) == [".gitignore", "a.py"]
    (tmp_path / ".git").mkdir()
    assert names(tmp_path / "out/run") == ["b.py"]


def test_a_pod_gets_the_bytes_the_modes_and_the_links(tmp_path):
    odd = os.fsdecode(b"not-utf8-\xff")
    write(code := tmp_path / "code", {"run.sh": "#!/bin/sh\n", "pkg/a.py": b"\0\xff", odd: "x"})
    (code / "run.sh").chmod(0o700)
    (code / "data").symlink_to("/mnt/data")
    (code / "loop").symlink_to(".")
    os.mkfifo(code / "pipe")

    assert unpack(pack(code), tmp_path).returncode == 0
    dest = tmp_path / "dest"
    assert {each.name for each in dest.iterdir()} == {"run.sh", "pkg", "data", "loop", odd}
    assert (dest / "pkg/a.py").read_bytes() == b"\0\xff"
    assert str((dest / "data").readlink()) == "/mnt/data"
    assert [(dest / name).stat().st_mode & 0o777 for name in ("run.sh", "pkg", "pkg/a.py")] == [
        0o777,
        0o777,
        0o666,
    ]
    assert (dest / "run.sh").stat().st_mtime > 1e9  # zip, and so pip and Ray, refuse a file from 1970


def test_damaged_upload_is_not_unpacked(tmp_path):
    write(tmp_path / "code", {"a.py": "1"})
    archive = pack(tmp_path / "code")
    done = unpack(packing.Archive(archive.upload, archive.content[:-1]), tmp_path)
    assert (done.returncode, "submit the folder again" in done.stderr) == (1, True)


def test_only_a_change_of_content_changes_the_digest(tmp_path):
    write(tmp_path, {"a.py": "1"})
    first = pack(tmp_path).upload
    os.utime(tmp_path / "a.py", (5, 5))
    assert pack(tmp_path).upload.digest == first.digest
    assert pack(tmp_path).upload.name != first.name
    write(tmp_path, {"a.py": "2"})
    assert pack(tmp_path).upload.digest != first.digest
    assert workdir.read({workdir.ANNOTATION: first.annotation}) == first


def test_each_limit_names_what_to_leave_out(tmp_path, monkeypatch):
    write(tmp_path, {"a.py": "", "weights/w": random.Random(0).randbytes(packing.LARGEST_ARCHIVE)})
    with pytest.raises(InputError, match=r"limit of 10 MiB when compressed.*'weights' \(10.0 MiB\)"):
        pack(tmp_path)
    os.truncate(tmp_path / "weights/w", 1 << 36)
    with pytest.raises(InputError, match=r"limit of 200 MiB.*'weights'"):
        pack(tmp_path)
    monkeypatch.setattr(packing, "MOST_FILES", 3)
    write(tmp_path, {f"images/{number}": "" for number in range(5)})
    with pytest.raises(InputError, match="more than 3 files, of which 'images'"):
        pack(tmp_path)


@pytest.mark.parametrize(
    ("name", "problem"), [("absent", "No such file"), ("file", "Not a directory"), ("empty", "has no files")]
)
def test_what_is_no_folder_of_code_is_refused(tmp_path, name, problem):
    write(tmp_path, {"file": "", "empty/.gitignore": "*"})
    with pytest.raises(InputError, match=problem):
        pack(tmp_path / name)


@pytest.mark.parametrize("value", ["", "v2/x", f"v1/{'0' * 20}/{'0' * 8}/11", 7])
def test_unknown_annotation_is_refused(value):
    with pytest.raises(InputError, match="submit the folder again"):
        workdir.read({workdir.ANNOTATION: value})
