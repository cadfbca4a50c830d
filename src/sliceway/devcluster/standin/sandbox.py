"""What a pod's processes see: their folder, volumes, environment and command line."""

import base64
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sliceway.api.errors import SlicewayError
from sliceway.api.quantities import parse_quantity
from sliceway.devcluster.standin.node import StandInNode
from sliceway.devcluster.switches import OFFLINE, make_home
from sliceway.kube import paths
from sliceway.kube.client import Client, Json
from sliceway.kube.errors import ApiError
from sliceway.worker.agent.expansion import expand
from sliceway.worker.protocol import ENV_COMMAND, decode_command, encode_command

_MAP_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
_TPU = "google.com/tpu"
_CHIP_BOUNDS = {1: (1, 1, 1), 2: (1, 2, 1), 4: (2, 2, 1), 8: (2, 4, 1)}
# This interpreter may need them to run at all.
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONPATH")
# Every Ray node would take itself for the machine's only one: a third of the memory, a process for each core.
_SMALL_RAY = {
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(128 << 20),
    "RAY_enable_worker_prestart": "false",
    "RAY_prestart_worker_first_driver": "false",
}


class ConfigError(SlicewayError):
    """The container cannot be set up yet; it waits, as it would on a real node."""


@dataclass(frozen=True, slots=True)
class Launch:
    """A container's command, variables and working directory, ready to run."""

    argv: list[str]
    env: dict[str, str]
    cwd: Path
    moves: Mapping[str, str]  # where each mount path really is


class Sandbox:
    """Resolves a pod's volumes and variables for each of its containers."""

    def __init__(
        self, client: Client, pod: Json, host: StandInNode, ip: str, folder: Path, ram: Path, state: Path
    ) -> None:
        self._client = client
        self._pod = pod
        self._host = host
        self._ip = ip
        self._folder = folder
        self._ram = ram
        self._claims = state / "claims"
        self._helper = state / "helper"
        self._home = make_home(folder / "home")

    @property
    def ip(self) -> str:
        return self._ip

    async def prepare(self, container: Json) -> Launch:
        if not container.get("command"):
            raise ConfigError("the container has no `command`, and the dev cluster cannot run an image's own")
        try:
            moves = await self._mount(container)
        except OSError as error:
            raise ConfigError(f"cannot set up a volume: {error}") from error
        own = await self._own_environment(container)
        argv = [expand(word, own) for word in (*container["command"], *container.get("args", ()))]

        if moves:
            if ENV_COMMAND in own:  # the agent's command line for the worker
                worker = decode_command(own[ENV_COMMAND])
                own[ENV_COMMAND] = encode_command([moved(word, moves) for word in worker])
            own = {name: moved(value, moves) for name, value in own.items()}
        env = self._machine_environment() | self._device_environment(container) | own
        # In a real pod, the agent and the compile pod's wrapper add their bundle's copy of the helper.
        if ENV_COMMAND in own or own.get("SLICEWAY_MODE") == "compile":
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(self._helper)]))
        return Launch(
            argv=[moved(word, moves) for word in argv],
            env=env,
            cwd=self._home / moved(container.get("workingDir", ""), moves),
            moves=moves,
        )

    def _machine_environment(self) -> dict[str, str]:
        spec = self._pod["spec"]
        hostname = spec["nodeName"] if spec.get("hostNetwork") else spec.get("hostname")
        return {
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            **OFFLINE,
            **_SMALL_RAY,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
            "HOME": str(self._home),
            "HOSTNAME": hostname or self._pod["metadata"]["name"],
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "TPU_LOG_DIR": str(self._home / "tpu-logs"),
        }

    def _device_environment(self, container: Json) -> dict[str, str]:
        """What the TPU device plugin adds, less the variables that change with each attempt."""
        node = self._host.node
        wanted = parse_quantity(container.get("resources", {}).get("limits", {}).get(_TPU, 0))
        if not wanted or _TPU not in node.status.capacity:
            return {}
        # With this, JAX finds its peers on a CPU by the same route as on a TPU.
        env = {"JAX_FORCE_TPU_INIT": "1"}
        chips = _CHIP_BOUNDS.get(parse_quantity(node.status.capacity[_TPU]) // 1000)
        topology = node.metadata.labels.get("cloud.google.com/gke-tpu-topology", "")
        if chips and re.fullmatch(r"\d+x\d+(x\d+)?", topology):
            shape = [*map(int, topology.split("x")), 1][:3]
            hosts = [max(1, size // per_host) for size, per_host in zip(shape, chips, strict=True)]
            env["TPU_CHIPS_PER_HOST_BOUNDS"] = env["CHIPS_PER_HOST_BOUNDS"] = ",".join(map(str, chips))
            env["TPU_HOST_BOUNDS"] = env["HOST_BOUNDS"] = ",".join(map(str, hosts))
            if max(hosts) == 1:  # for every container of the pod, whichever chips it has
                env |= {"TPU_WORKER_ID": "0", "TPU_WORKER_HOSTNAMES": "localhost"}
        return env

    async def _own_environment(self, container: Json) -> dict[str, str]:
        env: dict[str, str] = {}
        for source in container.get("envFrom", ()):
            kind = "secret" if "secretRef" in source else "configMap"
            for key, value in (await self._data(kind, source[f"{kind}Ref"])).items():
                env[source.get("prefix", "") + key] = os.fsdecode(value)
        for variable in container.get("env", ()):
            if source := variable.get("valueFrom"):
                if (found := await self._value(source, container)) is not None:
                    env[variable["name"]] = found
            else:
                env[variable["name"]] = expand(variable.get("value", ""), env)
        return env

    async def _value(self, source: Json, container: Json) -> str | None:
        if reference := source.get("fieldRef"):
            return self._field(reference["fieldPath"])
        if reference := source.get("resourceFieldRef"):
            side, name = reference["resource"].split(".", 1)
            default = self._host.node.status.allocatable.get(name, 0) if side == "limits" else 0
            amount = parse_quantity(container.get("resources", {}).get(side, {}).get(name, default))
            return str(-(-amount // (parse_quantity(reference.get("divisor", 0)) or 1000)))
        for kind in ("secret", "configMap"):
            if reference := source.get(f"{kind}KeyRef"):
                value = (await self._data(kind, reference)).get(reference["key"])
                if value is None and not reference.get("optional"):
                    raise ConfigError(f"{kind} {reference['name']} has no key {reference['key']}")
                return None if value is None else os.fsdecode(value)
        raise ConfigError(f"the dev cluster does not support valueFrom.{next(iter(source))}")

    def _field(self, path: str) -> str:
        if match := _MAP_FIELD.fullmatch(path):
            return str(self._pod["metadata"].get(match[1], {}).get(match[2], ""))
        if path.startswith("status."):
            return self._ip if path.startswith("status.podIP") else self._host.ip
        section, name = path.split(".")
        value = self._pod[section].get(name, "")
        if isinstance(value, dict):
            return "\n".join(f'{key}="{text}"' for key, text in sorted(value.items()))
        return str(value)

    async def _data(self, kind: str, reference: Json) -> dict[str, bytes]:
        """A Secret's or ConfigMap's contents."""
        name = reference.get("name") or reference["secretName"]
        try:
            found = await self._client.get(
                paths.resource("v1", f"{kind.lower()}s", self._pod["metadata"]["namespace"], name)
            )
        except ApiError as error:
            if error.status == 404 and reference.get("optional"):
                return {}
            raise ConfigError(error.message) from error
        text = {} if kind == "secret" else found.get("data", {})
        binary = found.get("data" if kind == "secret" else "binaryData", {})
        return {key: value.encode() for key, value in text.items()} | {
            key: base64.b64decode(value) for key, value in binary.items()
        }

    async def _mount(self, container: Json) -> dict[str, str]:
        """Nothing can be mounted without root. Returns where each mount path's files really are."""
        volumes = {volume["name"]: volume for volume in self._pod["spec"].get("volumes", ())}
        moves = {}
        for mount in container.get("volumeMounts", ()):
            volume = volumes[mount["name"]]
            seen_at = Path(mount["mountPath"])
            if "emptyDir" in volume and seen_at.is_dir():  # such as /tmp and /dev/shm
                continue
            real = await self._volume(volume, container) / mount.get("subPath", "")
            if "subPath" in mount and not real.exists():
                real.mkdir(parents=True)
            if real != seen_at:
                moves[str(seen_at)] = str(real)
        return moves

    async def _volume(self, volume: Json, container: Json) -> Path:
        if source := volume.get("hostPath"):
            path = Path(source["path"])
            kind = source.get("type", "")
            if kind == "FileOrCreate":
                path.touch()
            elif kind in ("", "DirectoryOrCreate") and not path.exists():
                path.mkdir(parents=True, exist_ok=True)
            elif not path.exists():
                raise ConfigError(f"hostPath {path} does not exist")
            return path

        folder: Path = self._folder / "volumes" / volume["name"]
        if source := volume.get("persistentVolumeClaim"):
            folder = self._claims / self._pod["metadata"]["namespace"] / source["claimName"].replace("/", "_")
        elif volume.get("emptyDir", {}).get("medium") == "Memory":
            folder = self._ram / volume["name"]
        folder.mkdir(parents=True, exist_ok=True)
        for part in volume.get("projected", {}).get("sources", [volume]):
            for name, content in (await self._files(part, container)).items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
                (folder / name).chmod(0o700)
        return folder

    async def _files(self, source: Json, container: Json) -> dict[str, bytes]:
        for kind in ("secret", "configMap"):
            if reference := source.get(kind):
                data = await self._data(kind, reference)
                chosen = {item["path"]: item["key"] for item in reference.get("items", ())}
                return {path: data[key] for path, key in chosen.items() if key in data} if chosen else data
        items = source.get("downwardAPI", {}).get("items", ())
        return {item["path"]: (await self._value(item, container) or "").encode() for item in items}


def moved(text: str, moves: Mapping[str, str]) -> str:
    if not moves:
        return text
    mount_paths = "|".join(map(re.escape, sorted(moves, key=len, reverse=True)))
    return re.sub(rf"(?<![\w./}})-])({mount_paths})(?![\w.-])", lambda match: moves[match[0]], text)
