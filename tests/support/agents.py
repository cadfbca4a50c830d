"""A scripted coordinator on a real gRPC server with TLS, and real agents that attach to it."""

import datetime
import functools
import os
import queue
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import grpc
import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sliceway.devcluster.switches import OFFLINE
from sliceway.render.environment import Gang, Peer, Program
from sliceway.worker import protocol
from sliceway.worker.protocol import coordinator_pb2 as pb
from tests.support.cluster import wait_for

PATIENCE = 60


@functools.cache
def certificate(owner="coordinator"):
    """A key and its self-signed certificate, in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, owner)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(protocol.SERVER_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private, signed.public_bytes(pem)


class Coordinator:
    def __init__(self):
        self.port = 0
        self.reports = []
        self.refusals = []  # status codes for the next streams
        self._orders = {}
        self.start()

    def start(self):
        self._server = grpc.server(ThreadPoolExecutor(64))
        handler = grpc.stream_stream_rpc_method_handler(
            self._attach, pb.Report.FromString, pb.Order.SerializeToString
        )
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(protocol.SERVICE, {protocol.METHOD: handler})]
        )
        credentials = grpc.ssl_server_credentials([certificate()])
        self.port = self._server.add_secure_port(f"127.0.0.1:{self.port}", credentials)
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()
        self.reports, self._orders = [], {}

    def _attach(self, reports, context):
        first = next(reports)
        if self.refusals:
            context.abort(self.refusals.pop(), "refused")
        orders = self._orders[first.hello.pod] = queue.SimpleQueue()
        heard = self.reports
        heard.append(first)

        def listen():
            with suppress(grpc.RpcError):
                for report in reports:
                    heard.append(report)
            orders.put(None)

        threading.Thread(target=listen, daemon=True).start()
        yield from iter(orders.get, None)

    def order(self, pod="pod-0", **kind):
        wait_for(lambda: self._orders.get(pod)).put(pb.Order(**kind))

    def all(self, kind):
        return [getattr(report, kind) for report in list(self.reports) if report.HasField(kind)]

    def expect(self, kind, **fields):
        """Waits for the first report of that kind with these values."""

        def matches(message):
            return all(getattr(message, name) == value for name, value in fields.items())

        return wait_for(lambda: list(filter(matches, self.all(kind))))[0]

    def agent_env(self):
        return {
            protocol.ENV_COORDINATOR: f"127.0.0.1:{self.port}",
            protocol.ENV_CA: certificate()[1].decode(),
            protocol.ENV_TOKEN: "secret",
            protocol.ENV_JOB: "job-uid",
            protocol.ENV_POD: "pod-0",
            protocol.ENV_POD_UID: "pod-uid",
            protocol.ENV_IP: "127.0.0.1",
            protocol.ENV_WORKER: "1",
            protocol.ENV_GRACE: "40",
        }


class Pod:
    """An agent, run in `folder` with its output in files there, and the coordinator that it talks to."""

    def __init__(self, folder):
        self.folder = folder
        self.coordinator = Coordinator()
        self.order, self.expect = self.coordinator.order, self.coordinator.expect
        self.agent = None

    def launch(self, *command, env=None, agent=(sys.executable, "-m", "sliceway.worker.agent")):
        env = {
            "PATH": os.environ["PATH"],
            "TMPDIR": str(self.folder),
            **self.coordinator.agent_env(),
            **(env or {}),
        }
        with (self.folder / "stdout").open("wb") as out, (self.folder / "stderr").open("wb") as err:
            self.agent = subprocess.Popen(
                [*agent, "--", *command], env=env, cwd=self.folder, stdout=out, stderr=err
            )

    def start(self, attempt=1, **fields):
        self.order(start=pb.Start(attempt=attempt, **fields))

    def stop(self, attempt=1, grace=2 * PATIENCE, **fields):
        self.order(stop=pb.Stop(attempt=attempt, grace_seconds=grace, **fields))

    def ended(self, attempt=1):
        return self.expect("state", attempt=attempt, running=False)

    def read(self, name="stdout"):
        return (self.folder / name).read_bytes()

    def wait_for_output(self, text, name="stdout", times=1):
        def logs():
            return (self.read()[-2000:] + self.read("stderr")[-4000:]).decode(errors="replace")

        wait_for(lambda: self.read(name).count(text) >= times, what=repr(text), explain=logs)

    def workers(self):
        return psutil.Process(self.agent.pid).children(recursive=True)


@contextmanager
def running_pod(folder):
    pod = Pod(folder)
    try:
        yield pod
    finally:
        if pod.agent and pod.agent.poll() is None:
            for process in [*pod.workers(), pod.agent]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            pod.agent.wait()
        pod.coordinator.stop()


class AgentGang:
    """Real agents, one for each slice of one host, which get the variables that the controller would give."""

    def __init__(self, pods, framework, processes=1, **folders):
        self.pods = pods
        self.program = Program("test", "nvidia" if processes > 1 else "none", framework, 1, 1, processes)
        self._folders = folders  # compile_dir and checkpoint_dir

    def launch(self, *command):
        for pod in self.pods:
            pod.launch(*command, env={**OFFLINE, "GLOO_SOCKET_IFNAME": "lo"})

    def start(self, attempt, resume=None, **fields):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        slices = [[Peer("127.0.0.1")]] * len(self.pods)
        gang = Gang(self.program, "job", attempt, slices, port, resume=resume, **self._folders)
        for index, pod in enumerate(self.pods):
            [[env]] = gang.environments(index)
            pod.start(attempt, env=env, **fields)

    def stop(self, attempt):
        for pod in self.pods:
            pod.stop(attempt)
        for pod in self.pods:
            pod.ended(attempt)


@contextmanager
def running_gang(folder, size, framework, **options):
    with ExitStack() as stack:
        pods = []
        for rank in range(size):
            (folder / f"pod-{rank}").mkdir()
            pods.append(stack.enter_context(running_pod(folder / f"pod-{rank}")))
        yield AgentGang(pods, framework, **options)
