"""The agent's arguments, and the variables that the controller sets on its container."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sliceway.worker import bundle, protocol
from sliceway.worker.agent.expansion import expand, with_template
from sliceway.worker.protocol import coordinator_pb2 as pb

# These describe the hardware, which a device plugin knows best.
_KNOWN_TO_THE_NODE = ("TPU_ACCELERATOR_TYPE", "TPU_TOPOLOGY")


@dataclass(frozen=True)
class Settings:
    command: list[str]
    coordinator: str
    ca: bytes
    identity: pb.Hello
    grace: float  # seconds, after the agent's own SIGTERM
    template_env: dict[str, str]  # the container's variables that win over an attempt's
    inherited_env: dict[str, str]  # those from the image and from device plugins, which do not
    memory_folder: str  # empty without in-memory checkpoints
    memory_bytes: int
    peer_secret: str  # empty if the job's agents need not reach each other
    relay: str  # the address of a relay to try before the coordinator
    log_folder: str  # empty without logs.dir
    log_bytes: int

    def worker_env(self, given: Mapping[str, str]) -> dict[str, str]:
        """All of a worker's variables, with those that the controller has given."""
        return self.inherited_env | with_template(given, self.template_env)

    def with_program(self, programs: Sequence[pb.Program]) -> "Settings":
        """The settings that this container would have, had its pod been made from the edited template."""
        if not programs:
            return self
        program = programs[self.identity.worker]
        known: dict[str, str] = {}
        edited = {}
        for variable in program.env:
            if variable.HasField("value"):
                known[variable.name] = edited[variable.name] = expand(variable.value, known)
            elif variable.name in self.template_env:
                known[variable.name] = self.template_env[variable.name]
        if "PYTHONPATH" in edited:
            edited = bundle.with_helper(edited)
        gone = set(program.unset)
        return replace(
            self,
            command=list(program.command),
            template_env={name: v for name, v in self.template_env.items() if name not in gone} | edited,
            inherited_env={name: v for name, v in self.inherited_env.items() if name not in gone},
        )


def read_settings(arguments: Sequence[str], env: Mapping[str, str]) -> Settings:
    """Raises ValueError, naming the variable that is missing or wrong."""

    def required(name: str) -> str:
        if not env.get(name):
            raise ValueError(f"{name} is not set; the controller sets it on each worker container")
        return env[name]

    def number(name: str, default: int) -> float:
        text = env.get(name) or str(default)
        if not text.replace(".", "", 1).isdecimal():
            raise ValueError(f"{name} must be a number, not {text!r}")
        return float(text)

    command = list(arguments[1:] if arguments[:1] == ["--"] else arguments)
    if not command and protocol.ENV_COMMAND not in env:
        raise ValueError(f"there is no command: give it after `--`, or in {protocol.ENV_COMMAND}")
    if "-----BEGIN CERTIFICATE-----" not in required(protocol.ENV_CA):
        raise ValueError(f"{protocol.ENV_CA} must be a certificate in PEM")
    own = {name: value for name, value in env.items() if not name.startswith(protocol.ENV_PREFIX)}
    origins = env.get(protocol.ENV_TEMPLATE)  # an earlier release's controller does not set it
    template_env = {
        name: value
        for name, value in own.items()
        if origins is None or name in _KNOWN_TO_THE_NODE or protocol.is_from_template(name, origins)
    }
    return Settings(
        command=command or protocol.decode_command(env[protocol.ENV_COMMAND]),
        coordinator=required(protocol.ENV_COORDINATOR),
        ca=env[protocol.ENV_CA].encode(),
        identity=pb.Hello(
            job_uid=required(protocol.ENV_JOB),
            pod=required(protocol.ENV_POD),
            pod_uid=env.get(protocol.ENV_POD_UID, ""),
            worker=int(number(protocol.ENV_WORKER, 0)),
            token=required(protocol.ENV_TOKEN),
            ip=env.get(protocol.ENV_IP, ""),
            takes_programs=True,
        ),
        grace=number(protocol.ENV_GRACE, 30),
        template_env=template_env,
        inherited_env={name: value for name, value in own.items() if name not in template_env},
        memory_folder=env.get(protocol.ENV_MEMORY_DIR, ""),
        memory_bytes=int(number(protocol.ENV_MEMORY_BYTES, 0)),
        peer_secret=env.get(protocol.ENV_PEER_SECRET, ""),
        relay=env.get(protocol.ENV_RELAY, ""),
        log_folder=env.get(protocol.ENV_LOG_FOLDER, ""),
        log_bytes=int(number(protocol.ENV_LOG_BYTES, 1 << 20)),
    )
