"""What the agent and the coordinator agree on, besides the messages in coordinator.proto.

The standard library is enough to import this.
"""

import base64
import json
import re
from collections.abc import Iterable, Sequence

SERVICE = "sliceway.v1.Coordinator"
METHOD = "Attach"
METHOD_PATH = f"/{SERVICE}/{METHOD}"
RELAY_METHOD = "Relay"
RELAY_PATH = f"/{SERVICE}/{RELAY_METHOD}"
# The response header with which the coordinator says that it has accepted a stream's token.
ACCEPTED = ("sliceway-accepted", "true")
_CREDENTIAL_HEADERS = ("sliceway-job", "sliceway-pod", "sliceway-token")
# An agent opens one. The dev cluster's hollow nodes share connections.
STREAMS_PER_CONNECTION = 16
# Of one relay. A group has at most 64 hosts, and a host a few workers.
MOST_MEMBERS = 1024
# In one message from a relay, counting a merged report once for each member that sent it.
MOST_REPORTS = 2 * MOST_MEMBERS

# The name in the coordinator's certificate, whatever address it is reached at.
SERVER_NAME = "sliceway-coordinator"

# Set on each worker container by the controller. No variable with this prefix reaches the worker.
ENV_PREFIX = "SLICEWAY_AGENT_"
ENV_COORDINATOR = "SLICEWAY_AGENT_COORDINATOR"  # host:port
ENV_CA = "SLICEWAY_AGENT_CA"  # PEM
ENV_TOKEN = "SLICEWAY_AGENT_TOKEN"
ENV_JOB = "SLICEWAY_AGENT_JOB"  # the job's UID
ENV_POD = "SLICEWAY_AGENT_POD"
ENV_POD_UID = "SLICEWAY_AGENT_POD_UID"
ENV_IP = "SLICEWAY_AGENT_IP"
ENV_WORKER = "SLICEWAY_AGENT_WORKER"
ENV_PEER_SECRET = "SLICEWAY_AGENT_PEER_SECRET"  # one job's agents share it; without it they open no port
ENV_RELAY = "SLICEWAY_AGENT_RELAY"  # ip:port of the group's relay, if it had one when the pod was made
ENV_GRACE = "SLICEWAY_AGENT_GRACE"  # seconds, after the agent's own SIGTERM
ENV_COMMAND = "SLICEWAY_AGENT_COMMAND"  # see encode_command
ENV_TEMPLATE = "SLICEWAY_AGENT_TEMPLATE"  # see encode_template
ENV_MEMORY_DIR = "SLICEWAY_AGENT_MEMORY_DIR"  # this worker's folder in the pod's RAM volume
ENV_MEMORY_BYTES = "SLICEWAY_AGENT_MEMORY_BYTES"  # how much of that volume this worker may fill
ENV_LOG_FOLDER = "SLICEWAY_AGENT_LOG_FOLDER"  # the job's own, under logs.dir; see log_layout.py
ENV_LOG_BYTES = "SLICEWAY_AGENT_LOG_BYTES"  # logs.maxSize

# The agent gives the worker this: a folder in the RAM volume for Orbax's local checkpoint managers.
ENV_WORKER_MEMORY_DIR = "SLICEWAY_MEMORY_DIR"

# The agent prints these around each attempt's output, each on a line of its own.
ATTEMPT_STARTED = "sliceway: attempt {attempt} starting (rank {rank})"
ATTEMPT_ENDED = "sliceway: attempt {attempt} ended (exit code {code})"
ATTEMPT_STARTED_PATTERN = re.compile(r"sliceway: attempt (\d+) starting \(rank (\S+)\)")

MAX_RECONNECT_SECONDS = 2.0

ChannelOptions = tuple[tuple[str, int | str], ...]

CHANNEL_OPTIONS: ChannelOptions = (
    ("grpc.ssl_target_name_override", SERVER_NAME),
    # Whatever arrives restarts this timer, so an agent pings only once the server's pings have ceased.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.bdp_probe", 0),
    # Half of all connections may reach a standby replica, which refuses them.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", int(MAX_RECONNECT_SECONDS * 1000)),
    ("grpc.use_local_subchannel_pool", 1),
    # An image's https_proxy is meant for the worker.
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_channelz", 0),
)
# A relay must notice that it is cut off, and resign, before the coordinator takes its members for silent.
_RELAY_OPTIONS = dict.fromkeys(
    ("grpc.keepalive_time_ms", "grpc.keepalive_timeout_ms", "grpc.http2.ping_timeout_ms"), 5000
)
RELAY_CHANNEL_OPTIONS: ChannelOptions = tuple((dict(CHANNEL_OPTIONS) | _RELAY_OPTIONS).items())


def credentials(job: str, pod: str, token: str) -> tuple[tuple[str, str], ...]:
    """A request's headers."""
    return tuple(zip(_CREDENTIAL_HEADERS, (job, pod, token), strict=True))


def read_credentials(headers: Iterable[tuple[str, object]]) -> tuple[str, str, str]:
    """The job's UID, the pod's name and the token. Each is empty if it is absent."""
    found = dict(headers)
    job, pod, token = (str(found.get(name, "")) for name in _CREDENTIAL_HEADERS)
    return job, pod, token


def encode_command(command: Sequence[str]) -> str:
    """The value of ENV_COMMAND: base64, so that the kubelet leaves `$(VAR)` for the agent to expand."""
    return base64.b64encode(json.dumps(list(command)).encode()).decode()


def decode_command(text: str) -> list[str]:
    try:
        command = json.loads(base64.b64decode(text, validate=True))
    except ValueError:
        command = None
    if not (isinstance(command, list) and command and all(isinstance(word, str) for word in command)):
        raise ValueError(f"{ENV_COMMAND} must be a JSON list of strings, in base64")
    return command


def encode_template(stated: Iterable[str], asked: Iterable[str]) -> str:
    """The value of ENV_TEMPLATE, which tells the agent the variables that come from the pod's spec.

    The names in `stated` do. Each name in `asked` comes with a reference to itself. The kubelet expands that
    if an `envFrom` sets the variable, but not if the image or a device plugin does.
    """
    return "\n".join(
        [*(name.replace("$", "$$") for name in stated), *(f"{name}=$({name})" for name in asked)]
    )


def is_from_template(name: str, expanded: str) -> bool:
    """Whether the pod's spec sets this variable, by ENV_TEMPLATE as the kubelet has expanded it."""
    lines = f"\n{expanded}\n"
    return f"\n{name}\n" in lines or (f"\n{name}=" in lines and f"\n{name}=$({name})\n" not in lines)
