"""What agents keep under logs.dir, read back as `sliceway logs` reads it."""

import asyncio
import os
import socket
import sys
import threading

import pytest

from sliceway.cli.commands.log_folder import stored_output
from sliceway.view.logs.sources import Kind, Line
from sliceway.view.logs.stored import StoredLogs
from sliceway.worker import protocol
from sliceway.worker.agent.output import log_writer
from sliceway.worker.agent.output.log_parts import open_store
from sliceway.worker.agent.output.log_writer import LogWriter
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.agents import PATIENCE, running_pod
from tests.support.cluster import wait_for

MIB = 1 << 20


def collect(lines):
    async def read():
        return [line async for line in lines]

    return asyncio.run(read())


def kept(folder, ranks=(0,), tail=None):
    return collect(stored_output(StoredLogs(str(folder)), ranks, tail))


def texts(folder, **options):
    return [line.text for line in kept(folder, **options)]


def writer(folder, cap=100 * MIB, store=None, say=print):
    log = LogWriter(store or open_store(str(folder)), str(folder), "pod-a", cap, say)
    log.begin(1, "0")
    return log


def finish(log):
    log.end()
    wait_for(log.is_written)


class Wrapped:
    """A real folder, with a check before each write."""

    seconds = 0.01

    def __init__(self, check):
        self._check = check
        self._store = open_store("/")
        self.remove = self._store.remove

    def extend(self, path, before, added):
        self._check(before)
        self._store.extend(path, before, added)


def test_lines_of_two_streams_stay_whole_and_any_bytes_are_kept(tmp_path):
    log = writer(tmp_path)
    for stream, data in [(1, b"out"), (2, b"err\n"), (1, b"put\n\n\xff\n" + b"x" * 40_000), (2, b"last")]:
        log.add(stream, data)
    finish(log)
    log.add(1, b"between attempts\n")

    found = texts(tmp_path)
    assert found[:4] == ["err", "output", "", "\ufffd"]
    assert ("".join(found[4:-1]), found[-1]) == ("x" * 40_000, "last")
    assert b" \xff\n" in (tmp_path / "attempt-1/rank-0/000000.pod-a.log").read_bytes()


def test_cap_keeps_the_beginning_and_the_end_and_says_what_is_missing(tmp_path):
    log = writer(tmp_path, cap=MIB)
    for start in range(0, 100_000, 1000):
        log.add(1, b"".join(b"line %d\n" % number for number in range(start, start + 1000)))
    finish(log)

    assert 0.7 * MIB < sum(file.stat().st_size for file in tmp_path.rglob("*.log")) <= MIB
    found = kept(tmp_path)
    [gap] = [index for index, line in enumerate(found) if line.kind is Kind.NOTE]
    assert "logs.maxSize" in found[gap].text
    numbers = [int(line.text.split()[1]) for line in found if line.kind is Kind.OUTPUT]
    assert numbers == [*range(gap), *range(numbers[gap], 100_000)]
    assert texts(tmp_path, tail=1) == ["line 99999"]


def test_stuck_storage_costs_the_oldest_output_and_says_how_much(tmp_path, monkeypatch):
    monkeypatch.setattr(log_writer, "BACKLOG_BYTES", 100_000)
    stuck, freed = threading.Event(), threading.Event()
    log = writer(tmp_path, store=Wrapped(lambda _: (stuck.set(), freed.wait())))
    log.add(1, b"first\n")
    assert stuck.wait(PATIENCE)
    for number in range(1000):
        log.add(1, b"%999d\n" % number)
    freed.set()
    finish(log)

    first, note, *rest = texts(tmp_path)
    assert first == "first"
    assert 50 < len(rest) < 100
    assert list(map(int, rest)) == list(range(1000 - len(rest), 1000))
    assert note.startswith(f"sliceway: {(1000 - len(rest)) * 1000:,} bytes are missing")


def test_storage_that_cannot_append_gets_new_parts_without_a_complaint(tmp_path):
    def refuse_to_append(before):
        if before:
            raise PermissionError("Operation not permitted")

    said = []
    log = writer(tmp_path, store=Wrapped(refuse_to_append), say=said.append)
    for word in (b"a\n", b"b\n", b"c\n"):
        log.add(1, word)
        wait_for(log.is_written)
    assert (texts(tmp_path), said) == (["a", "b", "c"], [])


def test_folder_that_cannot_be_written_is_reported_once_and_caught_up_with(tmp_path):
    (blocker := tmp_path / "logs").write_text("a file, where a folder should be")
    said = []
    log = writer(blocker / "job", say=said.append)
    log.add(1, b"early\n")
    log.end()
    wait_for(lambda: said)
    blocker.unlink()
    wait_for(log.is_written)
    assert texts(blocker / "job") == ["early"]
    assert len(said) == 1
    assert "cannot write to logs.dir" in said[0]


def test_only_what_a_pod_no_longer_has_is_read_from_storage(tmp_path):
    # Written out, so that the first layout stays readable whatever the writer becomes.
    for attempt, pod in [(1, "gone"), (2, "here"), (10, "here")]:
        (folder := tmp_path / f"attempt-{attempt}/rank-0").mkdir(parents=True)
        lines = (f"1970-01-01T00:{attempt:02}:0{second}.000000Z {attempt}.{second}\n" for second in (1, 2))
        (folder / f"000000.{pod}.log").write_text("".join(lines))
        (folder / "notes.txt").write_text("somebody's own")

    def missing(first):
        return [each.text for each in collect(StoredLogs(str(tmp_path)).lines(0, [1, 2, 10], first, None))]

    assert missing({}) == ["1.1", "1.2", "2.1", "2.2", "10.1", "10.2"]
    assert missing({"here": Line("marker", Kind.MARKER, attempt=2, time=999)}) == ["1.1", "1.2"]
    assert missing({"here": Line("after a rotation", time=601.5)}) == ["1.1", "1.2", "2.1", "2.2", "10.1"]


@pytest.mark.slow
def test_program_and_agent_go_on_while_a_write_never_returns(tmp_path):
    (folder := tmp_path / "logs/attempt-1/rank-0").mkdir(parents=True)
    os.mkfifo(folder / "000000.pod-0.log")  # opening it blocks, as on a dead NFS mount
    with running_pod(tmp_path) as pod:
        flood = "for _ in range(40): print('x' * 1_000_000)"
        pod.launch(sys.executable, "-c", flood, env={protocol.ENV_LOG_FOLDER: str(tmp_path / "logs")})
        for attempt in (1, 2):
            pod.start(attempt, env={"SLICEWAY_RANK": "0"})
            assert pod.ended(attempt).exit_code == 0
        assert pod.read().count(b"x" * 1_000_000) == 80
        pod.order(finish=pb.Finish(exit_code=0))
        assert pod.agent.wait(PATIENCE) == 0


@pytest.fixture(params=["s3", "gs"])
def bucket(request, tmp_path, monkeypatch):
    """The URL of an empty bucket on a local server, and the variables that lead to it."""
    import fsspec

    from sliceway.worker.agent.checkpoints import storage

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {
        "HOME": str(tmp_path),
        "NO_PROXY": "127.0.0.1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
        "FSSPEC_GS": '{"token": "anon"}',
        "GCSFS_NO_TELEMETRY": "1",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "NO_GCE_CHECK": "true",
    }
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    monkeypatch.setattr(storage, "_clients", {})
    if request.param == "s3":
        import boto3
        from moto.server import ThreadedMotoServer

        server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
        server.start()
        boto3.client("s3").create_bucket(Bucket="logs")
    else:
        from gcp_storage_emulator.server import create_server

        server = create_server("127.0.0.1", port, in_memory=True, default_bucket="logs")
        server.start()
    yield f"{request.param}://logs/job", env
    server.stop()


@pytest.mark.slow
def test_agent_writes_to_a_bucket_up_to_its_own_sigterm(tmp_path, bucket):
    url, env = bucket
    program = "trap 'echo saved; exit 3' TERM; seq 50000; echo ready; while sleep 0.1; do :; done"
    with running_pod(tmp_path) as pod:
        pod.launch("sh", "-c", program, env={**env, protocol.ENV_LOG_FOLDER: url})
        pod.start(4, env={"SLICEWAY_RANK": "7"})
        wait_for(lambda: texts(url, ranks=[7], tail=1) == ["ready"])
        pod.agent.terminate()
        assert pod.agent.wait(PATIENCE) == 3

    found = [line for line in kept(url, ranks=[7]) if line.text != "Terminated"]
    assert [line.text for line in found[:2]] == ["sliceway: attempt 4 starting (rank 7)", "1"]
    assert [line.text for line in found[-3:]] == ["ready", "saved", "sliceway: attempt 4 ended (exit code 3)"]
    assert [line.kind for line in found].count(Kind.NOTE) == 1  # it wrote more than the cap
    assert {(line.rank, line.attempt, line.pod) for line in found} == {(7, 4, "pod-0")}
