"""One revision of a job: its shape, its template, and its workers' variables."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from sliceway.api import names
from sliceway.api.job import MultisliceJobSpec
from sliceway.kube.client import Json
from sliceway.render import template as templates
from sliceway.render.checkpoint_folder import folder_identity
from sliceway.render.environment import Gang, Peer, Program, UltraServerPlace
from sliceway.render.template import Template
from sliceway.topology import builtin
from sliceway.topology.catalogue import Catalogue, google_name
from sliceway.topology.family import Family
from sliceway.topology.host import Host
from sliceway.topology.labels import selectors
from sliceway.topology.shape import Shape, Vendor

# Rank 0's ports differ between jobs and attempts, so that a worker left over from an earlier attempt
# cannot join a later one. They lie below the NodePort and ephemeral ranges.
FIRST_PORT = 12000
PORT_RANGES = 1000
PORTS_PER_ATTEMPT = 8
ULTRASERVER_MODES = "neuron.amazonaws.com/ultraserver-mode"


@dataclass(frozen=True, slots=True)
class ResolvedJob:
    """A job's spec with its accelerator looked up and its template checked."""

    uid: str
    namespace: str
    name: str
    spec: MultisliceJobSpec
    shape: Shape
    family: Family
    template: Template
    program: Program
    selectors: Mapping[str, str]

    @property
    def has_agent(self) -> bool:
        return self.spec.agent == "Enabled"

    @property
    def owner(self) -> Json:
        kind = {"apiVersion": names.API_VERSION, "kind": names.JOB_KIND}
        return {**kind, "name": self.name, "uid": self.uid, "controller": True}

    @property
    def labels(self) -> dict[str, str]:
        return {names.JOB_LABEL: self.name, names.JOB_UID_LABEL: self.uid}

    @property
    def compile_command(self) -> list[str] | None:
        return self.spec.compile.command if self.spec.compile else None

    @property
    def checkpoint_dir(self) -> str | None:
        return self.spec.checkpoint.dir if self.spec.checkpoint else None

    def checkpoint_folder(self, *, on_host: bool) -> str:
        """The identity of the checkpoint folder, as `folder_identity` defines it; empty if there is none."""
        if self.checkpoint_dir is None:
            return ""
        pod = self.template.spec
        worker = pod["containers"][self.template.workers[0]]
        return folder_identity(self.checkpoint_dir, self.namespace, pod, worker, on_host=on_host)

    def standby_variables(self, slices: int) -> dict[str, str]:
        """What a worker can be told before its attempt and its rank are known."""
        return self.program.worker_variables(slices, self.compile_dir(slices), self.checkpoint_dir)

    def variable_names(self) -> set[str]:
        """Of the variables that an attempt can give a worker."""
        peer = Peer("127.0.0.1", UltraServerPlace(1, "", ""))  # which gets every optional one
        [[first, *_]] = self.gang(0, [[peer]], (0, "")).environments(0)
        return set(first)

    def suffix(self, about: str = "") -> str:
        """A short hash for the names of pods and Services, so that a later job of this name gets others."""
        return hashlib.sha256(f"{self.uid}/{about}".encode()).hexdigest()[:5]

    def compile_dir(self, slices: int) -> str | None:
        """The compile cache's folder. Its name hashes all that would make a compiled program stale."""
        compile_spec = self.spec.compile
        if compile_spec is None or not compile_spec.cache_dir:
            return None
        worker = self.template.spec["containers"][self.template.workers[0]]
        program = [worker.get(key) for key in ("image", "command", "args", "workingDir", "env", "envFrom")]
        inputs: list[object] = [
            program,
            compile_spec.command,
            self.spec.framework,
            self.shape.name,
            len(self.template.workers),
        ]
        if self.spec.ray:
            inputs.append(self.spec.ray.runtime_env)
        if self.template.upload:
            inputs.append(self.template.upload.digest)
        key = hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()[:20]
        return f"{compile_spec.cache_dir.rstrip('/')}/{self.namespace}/{key}-{slices}"

    def gang(self, attempt: int, peers: Sequence[Sequence[Peer]], resume: tuple[int, str] | None) -> Gang:
        ports = (zlib.crc32(self.uid.encode()) + attempt) % PORT_RANGES
        return Gang(
            program=self.program,
            name=self.name,
            attempt=attempt,
            slices=peers,
            port=FIRST_PORT + ports * PORTS_PER_ATTEMPT,
            by_ip=self.has_agent,
            compile_dir=self.compile_dir(len(peers)),
            checkpoint_dir=self.checkpoint_dir,
            resume=resume,
        )

    def peer(self, address: str, host: Host | None) -> Peer:
        if host is None or self.family.vendor is not Vendor.NEURON:
            return Peer(address)
        return Peer(address, _ultraserver_place(host.labels, self.shape.hosts))


def resolve(
    uid: str, namespace: str, name: str, spec: MultisliceJobSpec, catalogue: Catalogue
) -> ResolvedJob:
    """Raises InputError for an unknown accelerator or a bad template."""
    shape = catalogue.shape(spec.accelerator)
    family = catalogue.family(shape.family)
    template = templates.read(spec, shape, family)
    devices = shape.chips_per_host * family.devices_per_chip
    if family.name == "trn2" and template.literal("NEURON_LOGICAL_NC_CONFIG") == "1":
        devices *= 2  # each physical core shows by itself
    program = Program(
        accelerator=shape.name,
        vendor=family.vendor.value,
        framework=spec.framework,
        hosts_per_slice=shape.hosts,
        workers_per_host=len(template.workers),
        devices_per_worker=max(1, devices // len(template.workers)),
        tpu_type=google_name(shape, catalogue) if family.vendor is Vendor.TPU else "",
        topology=shape.topology,
        ray=spec.ray is not None,
        grace=template.grace,
    )
    return ResolvedJob(
        uid, namespace, name, spec, shape, family, template, program, selectors(shape, catalogue)
    )


def _ultraserver_place(labels: Mapping[str, str], hosts: int) -> UltraServerPlace | None:
    if hosts == 2 and builtin.NEURON_PAIR in labels:
        mode = 3 if "3" in labels.get(ULTRASERVER_MODES, "").split("_") else 2
        return UltraServerPlace(
            mode, labels[builtin.NEURON_PAIR], labels.get(builtin.NEURON_PAIR_POSITION, "0")
        )
    if builtin.NEURON_SERVER not in labels:
        return None
    if hosts == 1:
        return UltraServerPlace(4, labels[builtin.NEURON_SERVER], "0")
    return UltraServerPlace(1, labels[builtin.NEURON_SERVER], labels.get(builtin.NEURON_SERVER_POSITION, "0"))
