"""The coordinator speaks TLS, and an agent speaks only for its own pod and attempt."""

import queue
from contextlib import ExitStack

import grpc
import pytest

from benchmarks.chaos.replica import errors_in
from sliceway.scheduler import decode_record
from sliceway.worker import protocol
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.agents import certificate
from tests.support.cluster import TIMEOUT, job, variables

pytestmark = pytest.mark.slow

FLEET = "trn2-64=1"
CLUSTER_OPTIONS = {"hollow": True}


class Stream:
    """What the pod's agent would open, with `changes` to its Hello."""

    def __init__(self, stack, pod, authority=None, **changes):
        env, metadata = variables(pod), pod["metadata"]
        own = {"job_uid": env[protocol.ENV_JOB], "token": env[protocol.ENV_TOKEN], "ip": "127.0.0.1"}
        hello = pb.Hello(**{"pod": metadata["name"], "pod_uid": metadata["uid"], **own, **changes})
        trust = grpc.ssl_channel_credentials(authority or env[protocol.ENV_CA].encode())
        channel = grpc.secure_channel(env[protocol.ENV_COORDINATOR], trust, protocol.CHANNEL_OPTIONS)
        attach = stack.enter_context(channel).stream_stream(
            protocol.METHOD_PATH, pb.Report.SerializeToString, pb.Order.FromString
        )
        self._reports = queue.SimpleQueue()
        stack.callback(self._reports.put, None)
        self.report(hello=hello)
        self.orders = attach(iter(self._reports.get, None), timeout=TIMEOUT)

    def report(self, **kind):
        self._reports.put(pb.Report(**kind))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def pods(cluster):
    """Those of two jobs, with no agents of their own."""
    cluster.dev.wire_agents("none")
    cluster.apply(job("mine", "train", "trn2-32"), job("theirs", "train", "trn2-32"))
    cluster.wait_for(lambda: [pod["status"]["phase"] for pod in cluster.items("pods")] == ["Running"] * 4)
    return cluster.pods("mine") + cluster.pods("theirs")


def test_hello_is_refused_unless_all_of_it_is_the_pods_own(cluster, pods, stack):
    mine, sibling, theirs, _ = pods
    code, own_token = grpc.StatusCode, variables(mine)[protocol.ENV_TOKEN]
    refusals = [
        (code.UNAUTHENTICATED, Stream(stack, mine, token="")),
        (code.UNAUTHENTICATED, Stream(stack, mine, token="é")),
        (code.UNAUTHENTICATED, Stream(stack, sibling, token=own_token)),
        (code.UNAUTHENTICATED, Stream(stack, theirs, token=own_token)),
        (code.UNAUTHENTICATED, Stream(stack, mine, job_uid=variables(theirs)[protocol.ENV_JOB])),
        (code.NOT_FOUND, Stream(stack, mine, pod_uid="an earlier pod of this name")),
        (code.NOT_FOUND, Stream(stack, mine, worker=1)),
        (code.INVALID_ARGUMENT, Stream(stack, mine, ip="example.com")),
        (code.UNAVAILABLE, Stream(stack, mine, authority=certificate("somebody else")[1])),
    ]

    assert [stream.orders.code() for _, stream in refusals] == [expected for expected, _ in refusals]
    assert cluster.status("mine")["phase"] == "Starting"
    streams = [Stream(stack, pod) for pod in (mine, sibling)]
    assert [next(stream.orders).start.env["SLICEWAY_RANK"] for stream in streams] == ["0", "1"]


def test_reports_about_other_attempts_count_for_nothing(cluster, pods, stack):
    streams = [Stream(stack, pod) for pod in pods[:2]]
    assert [next(stream.orders).start.attempt for stream in streams] == [1, 1]
    streams[1].report(state=pb.State(attempt=1, exited=True, exit_code=3))
    assert next(streams[0].orders).stop.attempt == 1
    streams[0].report(state=pb.State(attempt=1, exited=True, asked=True))
    assert [next(stream.orders).start.attempt for stream in streams] == [2, 2]

    for stream in streams:
        for attempt in (1, 3):
            stream.report(progress=pb.Progress(attempt=attempt, step=999))
            stream.report(state=pb.State(attempt=attempt, exited=True, exit_code=0))
            stream.report(state=pb.State(attempt=attempt, exited=True, exit_code=9))
        stream.report(state=pb.State(attempt=2, running=True))
        stream.report(progress=pb.Progress(attempt=2, step=5))

    cluster.wait_for(lambda: cluster.status("mine").get("step") == 5)
    status = cluster.status("mine")
    assert (status["phase"], status["attempt"], status["restarts"]) == ("Running", 2, 1)


def test_absurd_reports_do_not_keep_a_job_from_ending(cluster, pods, stack):
    streams = [Stream(stack, pod) for pod in pods[:2]]
    for stream in streams:
        assert next(stream.orders).start.attempt == 1
        nan, huge = float("nan"), 2**64 - 1
        stream.report(progress=pb.Progress(attempt=1, step=huge, step_seconds=nan, save_seconds=float("inf")))
        stream.report(checkpoints=pb.Checkpoints(attempt=1, known=True, committed=[pb.Checkpoint(step=huge)]))
        stream.report(state=pb.State(attempt=1, running=True, stacks="\0\x1b" * 100_000))
        stream.report(state=pb.State(attempt=1, exited=True, exited_at=nan))

    status = cluster.wait_for_phase("mine", "Succeeded", timeout=30)
    assert decode_record(status["placement"]).memory.attempt == 1
    assert errors_in(cluster.dev.dir / "logs" / "controller.log") == []
