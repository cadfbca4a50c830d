import json
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest

from sliceway.worker.agent.checkpoints.scan import Scanner, scan
from sliceway.worker.protocol import coordinator_pb2 as pb

STAMPED = json.dumps({"commit_timestamp_nsecs": 1})
UNSTAMPED = json.dumps({"commit_timestamp_nsecs": None})
ORBAX = {
    "9/commit_success.txt": "",
    "10/_CHECKPOINT_METADATA": STAMPED,
    "20/_CHECKPOINT_METADATA": UNSTAMPED,
    "30.orbax-checkpoint-tmp/commit_success.txt": "",
    "40/_CHECKPOINT_METADATA": '{"commit_time',
}


def scan_files(root, files, **layout):
    """Names and steps of what is committed, or the problem. A name that ends in / is an empty folder."""
    root.mkdir(exist_ok=True)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir() if name.endswith("/") else (root / name).write_text(text)
    found = scan(pb.CheckpointLayout(dir=f"{root}/", **layout))
    assert found.known != bool(found.problem)
    assert found.trouble == (pb.Checkpoints.NONE if found.known else pb.Checkpoints.UNRECOGNISED)
    return found.problem or [(c.step, c.path.removeprefix(f"{root}/")) for c in found.committed]


def empty(*names):
    return dict.fromkeys(names, "")


@pytest.mark.parametrize(
    ("layout", "files", "committed"),
    [
        ({"format": "Orbax"}, ORBAX | empty("50/"), [(9, "9"), (10, "10")]),
        ({"format": "Orbax"}, empty("run2_007/commit_success.txt", "notes.txt"), [(7, "run2_007")]),
        ({"format": "Orbax"}, empty("5.orbax-checkpoint-tmp-17/a", "6/", "lost+found/", "metadata/"), []),
        ({"format": "Orbax"}, {}, []),
        (
            {"format": "DCP"},
            empty("step-8_loss2/.metadata", "v2_ckpt_0010/.metadata", "step-12/__0_0.distcp"),
            [(8, "step-8_loss2"), (10, "v2_ckpt_0010")],
        ),
        ({"format": "DCP"}, empty("3/__0_0.distcp", "3/.metadata.tmp", "4/"), []),
        (
            {"format": "DCP", "committed": "step_{step}/done"},
            empty("step_0005/done", "step_6/data", "step_7.tmp/done"),
            [(5, "step_0005")],
        ),
        ({"committed": "step_{step}/done"}, empty("step_6/data", "config.json"), []),
        (
            {"committed": "a+b/model[{step:05d}].pt"},
            empty("a+b/model[00012].pt"),
            [(12, "a+b/model[00012].pt")],
        ),
        ({"committed": "{step}/sub/done-{step}"}, empty("01/sub/done-1", "2/sub/done-1"), [(1, "01")]),
        ({"committed": "run2{step}000"}, empty("run215000"), [(15, "run215000")]),
        (
            {"committed": "epoch=*-step={step}.ckpt"},
            empty("epoch=0-step=90.ckpt", "epoch=11-step=1200.ckpt", "epoch=12-step=1300.ckpt.part"),
            [(90, "epoch=0-step=90.ckpt"), (1200, "epoch=11-step=1200.ckpt")],
        ),
        ({"committed": "*{step}*.pt"}, empty("model120_ema.pt", ".model130.pt"), [(120, "model120_ema.pt")]),
        (
            {"committed": "v*/{step}/*.bin"},
            empty("v1/5/a.bin", "v2/7/b.bin", "v2/9/b.txt", "w/8/a.bin"),
            [(5, "v1/5"), (7, "v2/7")],
        ),
        ({"committed": "*a" * 40 + "b{step}"}, empty("a" * 200 + ".log"), []),
        ({"committed": "{step}" * 40 + "x"}, empty("0" * 200 + ".log"), []),
        ({"committed": "model_{step}.pt"}, empty("model_100.pt.tmp", "config.yaml", "runs/a"), []),
        ({"committed": "saves/{step}.pt"}, empty("saves/", "train.log"), []),
    ],
)
def test_only_committed_checkpoints_are_listed(tmp_path, layout, files, committed):
    assert scan_files(tmp_path / "checkpoints", files, **layout) == committed


@pytest.mark.parametrize(
    ("layout", "files", "problem"),
    [
        ({"format": "Orbax"}, empty("model.pt"), "'model.pt', which does not fit the layout Orbax"),
        ({"format": "Orbax"}, empty("step_5/.metadata"), "does not fit"),
        ({"format": "DCP"}, empty("5/commit_success.txt"), "does not fit"),
        ({"format": "DCP"}, empty("model_100.pt"), "does not fit"),
        ({"format": "DCP"}, empty("latest/.metadata"), "does not fit"),
        ({"format": "DCP"}, empty("5/__0_0.distcp", "5/__0.metadata"), "does not fit"),
        ({"committed": "step_{step}/done"}, empty("iter_5/done"), "does not fit"),
        ({"committed": "saves/{step}.pt"}, empty("checkpoints/5.pt"), "'checkpoints', which does not fit"),
        ({"committed": "{step}/done"}, empty("1/DONE", "2/DONE", "3/DONE"), "none is complete"),
        ({"format": "Orbax"}, empty("1/model.pt", "2/model.pt", "3/"), "does not fit"),
        ({"committed": "done"}, {}, "has no {step}"),
        ({"format": "Keras"}, {}, "neither Orbax nor DCP"),
    ],
)
def test_unrecognised_layout_is_unknown_not_unsaved(tmp_path, layout, files, problem):
    assert problem in scan_files(tmp_path, files, **layout)


def test_newest_ten_are_listed_oldest_first(tmp_path):
    files = empty(*(f"{step}/commit_success.txt" for step in range(15)))
    assert scan_files(tmp_path, files, format="Orbax") == [(step, str(step)) for step in range(5, 15)]


def outcome(found):
    return pb.Checkpoints.Trouble.Name(found.trouble) if found.trouble else [c.step for c in found.committed]


def test_missing_folder_is_not_an_empty_one(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "empty").mkdir()
    found = [
        outcome(scan(pb.CheckpointLayout(dir=f"{tmp_path}/{name}")))
        for name in ("absent", "file", "loop", "empty")
    ]
    assert found == ["MISSING", "UNREADABLE", "UNREADABLE", []]


@pytest.mark.parametrize(("forbidden", "expected"), [("", "UNREADABLE"), ("2", "UNREADABLE"), ("1", [2])])
def test_forbidden_folder_never_hides_a_newer_step(tmp_path, monkeypatch, forbidden, expected):
    scan_files(tmp_path, empty("1/commit_success.txt", "2/commit_success.txt"))
    iterdir = Path.iterdir

    def refuse(path):  # permissions do not stop root, which the tests may run as
        if path == tmp_path / forbidden:
            raise PermissionError(13, "Permission denied")
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", refuse)
    assert outcome(scan(pb.CheckpointLayout(dir=str(tmp_path)))) == expected


def test_first_save_under_way_is_not_a_wrong_pattern_but_a_second_is(tmp_path):
    scanner = Scanner(pb.CheckpointLayout(dir=str(tmp_path), committed="{step}.done"))
    seen = [outcome(scanner.scan())]
    for name in ("100-rank0.pt", "100-rank1.pt", "200-rank0.pt", "200.done"):
        (tmp_path / name).touch()
        seen.append(outcome(scanner.scan()))
    assert seen == [[], [], [], "UNRECOGNISED", [200]]


def test_marker_that_never_comes_is_noticed_though_old_saves_are_deleted(tmp_path):
    scanner = Scanner(pb.CheckpointLayout(dir=str(tmp_path), committed="{step}/done"))
    seen = []
    for step in "123":
        (tmp_path / step).mkdir()
        seen.append(outcome(scanner.scan()))
        shutil.rmtree(tmp_path / step)
    assert seen == [[], [], "UNRECOGNISED"]


def scan_in_process(folders, env, preamble=""):
    """In a process of its own, because the storage libraries read their settings once."""
    program = f"""
import json, sys
{preamble}
from sliceway.worker.agent.checkpoints import scan as checkpoints
from sliceway.worker.protocol import coordinator_pb2 as pb
scans = [checkpoints.scan(pb.CheckpointLayout(dir=folder, format="Orbax")) for folder in sys.argv[1:]]
name = pb.Checkpoints.Trouble.Name
print(json.dumps([
    [c.path for c in found.committed] if found.known else name(found.trouble) + ": " + found.problem
    for found in scans
]))
"""
    return json.loads(subprocess.check_output([sys.executable, "-c", program, *folders], env=env))


@pytest.mark.slow
def test_missing_library_or_strange_scheme_is_named():
    problems = scan_in_process(["s3://bucket/run", "odd://run"], {}, "sys.modules['s3fs'] = None")
    assert "needs the s3fs package" in problems[0]
    assert "only folders, gs:// and s3://" in problems[1]
    assert all(problem.startswith("NO_DRIVER") for problem in problems)


@pytest.mark.slow
def test_s3_bucket_is_scanned(tmp_path, monkeypatch):
    env = {
        "HOME": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        client = boto3.client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="bucket")
        for name, text in (ORBAX | empty("")).items():
            client.put_object(Bucket="bucket", Key=f"run/{name}", Body=text.encode())
        client.put_object(Bucket="bucket", Key="fresh/", Body=b"")
        folders = ["s3://bucket/run/", "s3://bucket/fresh", "s3://bucket/absent", "s3://other/run"]
        found = scan_in_process(folders, env | {"AWS_ENDPOINT_URL": endpoint})
    finally:
        server.stop()
    missing = "MISSING: cannot read s3://other/run: the bucket other does not exist"
    assert found == [["s3://bucket/run/9", "s3://bucket/run/10"], [], [], missing]


@pytest.mark.slow
def test_only_the_marker_commits_in_a_gcs_bucket(tmp_path):
    from gcp_storage_emulator.server import create_server

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {
        "HOME": str(tmp_path),
        "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
        "FSSPEC_GCS": '{"token": "anon"}',
        "FSSPEC_GS": '{"token": "anon"}',
        "GCSFS_NO_TELEMETRY": "1",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "NO_GCE_CHECK": "true",
    }
    upload = f"""
import gcsfs
for name, text in {ORBAX!r}.items():
    gcsfs.GCSFileSystem(token="anon").pipe_file(f"bucket/run/{{name}}", text.encode())
"""
    with create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket"):
        found = scan_in_process(["gs://bucket/run", "gs://bucket/absent", "gs://other/run"], env, upload)
    missing = "MISSING: cannot read gs://other/run: the bucket other does not exist"
    assert found == [["gs://bucket/run/9"], [], missing]


class GuardedBucket(BaseHTTPRequestHandler):
    """An empty bucket. Only the key named "granted" may list it, and only under run/."""

    def do_GET(self):
        is_gcs = self.path.startswith("/storage/")
        if "granted" in self.headers.get("Authorization", "") and "run" in unquote(self.path):
            status = 404 if "/o/" in self.path else 200
            body = "{}" if is_gcs else "<ListBucketResult></ListBucketResult>"
        elif is_gcs:
            status = 403 if "Authorization" in self.headers else 401
            body = json.dumps({"error": {"code": status, "message": "The caller has no access"}})
        else:
            status = 403
            body = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.mark.slow
def test_refusal_is_unreadable_and_the_next_scan_uses_fresh_credentials(tmp_path):
    # After each scan the credentials are in place: S3's in a file, and Google's from its usual lookup.
    preamble = """
import google.auth, google.oauth2.credentials, pathlib
from sliceway.worker.agent.checkpoints import scan as module
keys = pathlib.Path("~/keys").expanduser()
def give(key):
    keys.write_text(f"[default]\\naws_access_key_id={key}\\naws_secret_access_key=x")
def look_up(**_):
    if "granted" not in keys.read_text():
        raise google.auth.exceptions.DefaultCredentialsError("not ready")
    return google.oauth2.credentials.Credentials("granted"), None
google.auth.default = look_up
upcoming, scan = iter(["denied", "granted"] * 2), module.scan
module.scan = lambda layout: give(next(upcoming)) or scan(layout)
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), GuardedBucket) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        env = {
            "HOME": str(tmp_path),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys"),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": endpoint,
            "STORAGE_EMULATOR_HOST": endpoint,
            "GCSFS_NO_TELEMETRY": "1",
            "NO_GCE_CHECK": "true",
        }
        try:
            found = scan_in_process(["s3://bucket/run"] * 2 + ["gs://bucket/run"] * 2, env, preamble)
        finally:
            server.shutdown()
    assert found[0] == "UNREADABLE: cannot read s3://bucket/run: Access Denied"
    assert found[2].startswith("UNREADABLE: cannot read gs://bucket/run: no credentials were found")
    assert found[1] == found[3] == []
