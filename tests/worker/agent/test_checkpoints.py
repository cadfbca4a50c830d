import json
import socket
import subprocess
import sys

import pytest

from sliceway.worker.agent.checkpoints.scan import scan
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
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir() if name.endswith("/") else (root / name).write_text(text)
    found = scan(pb.CheckpointLayout(dir=f"{root}/", **layout))
    assert found.known != bool(found.problem)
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
        ({"committed": "done"}, {}, "has no {step}"),
        ({"format": "Keras"}, {}, "neither Orbax nor DCP"),
    ],
)
def test_unrecognised_layout_is_unknown_not_unsaved(tmp_path, layout, files, problem):
    assert problem in scan_files(tmp_path, files, **layout)


def test_newest_ten_are_listed_oldest_first(tmp_path):
    files = empty(*(f"{step}/commit_success.txt" for step in range(15)))
    assert scan_files(tmp_path, files, format="Orbax") == [(step, str(step)) for step in range(5, 15)]


def scan_in_process(folders, env, preamble=""):
    """In a process of its own, because the storage libraries read their settings once."""
    program = f"""
import json, sys
{preamble}
from sliceway.worker.agent.checkpoints import scan as checkpoints
from sliceway.worker.protocol import coordinator_pb2 as pb
scans = [checkpoints.scan(pb.CheckpointLayout(dir=folder, format="Orbax")) for folder in sys.argv[1:]]
print(json.dumps([found.problem or [c.path for c in found.committed] for found in scans]))
"""
    return json.loads(subprocess.check_output([sys.executable, "-c", program, *folders], env=env))


@pytest.mark.slow
def test_missing_library_or_strange_scheme_is_named():
    problems = scan_in_process(["s3://bucket/run", "odd://run"], {}, "sys.modules['s3fs'] = None")
    assert "needs the s3fs package" in problems[0]
    assert "only folders, gs:// and s3://" in problems[1]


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
        folders = ["s3://bucket/run/", "s3://bucket/fresh", "s3://bucket/absent"]
        found = scan_in_process(folders, env | {"AWS_ENDPOINT_URL": endpoint})
    finally:
        server.stop()
    assert found == [["s3://bucket/run/9", "s3://bucket/run/10"], [], []]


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
        found = scan_in_process(["gs://bucket/run", "gs://bucket/absent"], env, upload)
    assert found == [["gs://bucket/run/9"], []]
