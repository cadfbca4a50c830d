"""Sliceway as users get it: installed outside the checkout, from a wheel or from a git URL."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parent.parent
# Dependencies come from this environment, so that the test needs no network.
OFFLINE = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, cwd):
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy of the working tree with one commit, since building leaves files behind."""
    copy = tmp_path_factory.mktemp("repository") / "sliceway"
    shutil.copytree(
        CHECKOUT,
        copy,
        symlinks=True,
        ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"),
    )
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Test", cwd=copy)
    return copy


def install(source, folder):
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        *OFFLINE,
        "--ignore-installed",
        "--prefix",
        folder,
        source,
        cwd=folder,
    )
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return packages


def contents(package):
    files = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(package)): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def from_wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, repository, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    return install(wheel, folder / "venv")


def test_the_wheel_holds_every_module_and_data_file(repository, from_wheel):
    source = {}
    for entry in (repository / "src/sliceway").iterdir():  # one level by hand, since rglob skips links
        files = contents(entry.resolve()) if entry.is_dir() else {"": entry.read_bytes()}
        source |= {str(Path(entry.name, name)): content for name, content in files.items()}
    # The image's build compiles the launcher from the source tree.
    shipped = {name: content for name, content in source.items() if not name.endswith(("README.md", ".c"))}

    assert contents(from_wheel / "sliceway").keys() == shipped.keys()
    assert contents(from_wheel / "sliceway") == shipped


def test_the_images_build_gets_every_path_that_it_needs():
    lines = (CHECKOUT / ".dockerignore").read_text().splitlines()
    copied = {line.removeprefix("!") for line in lines if line.startswith("!")}
    linked = {entry.resolve().name for entry in (CHECKOUT / "src/sliceway").iterdir() if entry.is_symlink()}
    named = re.findall(r" (src/\S+|\S+\.txt)", (CHECKOUT / "Dockerfile").read_text())

    assert named
    assert [path for path in [*copied, *named] if not (CHECKOUT / path).exists()] == []
    assert copied >= linked | {Path(path).parts[0] for path in named}


def test_a_git_url_installs_what_the_wheel_does_and_nothing_under_a_bare_name(
    repository, from_wheel, tmp_path
):
    from_git = install(f"git+file://{repository}", tmp_path / "venv")

    assert contents(from_git / "sliceway") == contents(from_wheel / "sliceway")
    assert {path.name.split("-")[0] for path in from_git.iterdir()} == {"sliceway", "dependencies.pth"}
    assert "manifests/crds/multislicejobs.yaml" in contents(from_git / "sliceway")


@pytest.mark.timeout(900)
def test_the_demo_runs_from_the_wheel(from_wheel, tmp_path):
    python = from_wheel.parents[2] / "bin/python"
    assert run(python, "-c", "import sliceway; print(sliceway.__file__)", cwd=tmp_path).startswith(
        str(from_wheel)
    )

    output = run(python, "-m", "sliceway", "demo", cwd=tmp_path)

    story = [
        "Apply",
        "Compiling",
        "Running",
        "loss 4.",
        "Fault",
        "(same pods)",
        "(moved to a free pool)",
        "Succeeded",
    ]
    assert [output.index(words) for words in story] == sorted(output.index(words) for words in story)
    assert "0 of the train step, on 4 ranks" in output
    assert not list(tmp_path.iterdir())
