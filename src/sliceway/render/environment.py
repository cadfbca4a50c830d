"""The variables that tell a worker its place in the gang: Sliceway's, its vendor's and its framework's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from sliceway.worker.protocol import ray as ray_protocol

TPU_PROCESS_PORT = 8471
MEGASCALE_PORT = 8081  # Ray has 8080


@dataclass(frozen=True, slots=True)
class Program:
    """What a job's workers and its compile pod have in common."""

    accelerator: str
    vendor: str  # tpu, neuron, nvidia or none
    framework: str  # JAX, PyTorch or None
    hosts_per_slice: int
    workers_per_host: int = 1
    devices_per_worker: int = 1
    tpu_type: str = ""  # Google's name for the slice
    topology: str = ""
    ray: bool = False
    grace: int = 30  # the pod's terminationGracePeriodSeconds

    def variables(self, slices: int, compile_dir: str | None) -> dict[str, str]:
        """The variables that a compile pod gets too."""
        env = {
            "SLICEWAY_ACCELERATOR": self.accelerator,
            "SLICEWAY_NUM_SLICES": str(slices),
            "SLICEWAY_WORLD_SIZE": str(slices * self.hosts_per_slice * self.workers_per_host),
        }
        if self.vendor == "tpu":
            env |= {"TPU_ACCELERATOR_TYPE": self.tpu_type, "TPU_TOPOLOGY": self.topology}
        if compile_dir:
            env["SLICEWAY_COMPILE_DIR"] = compile_dir
            if self.framework == "JAX":
                env["JAX_COMPILATION_CACHE_DIR"] = f"{compile_dir}/jax"
            if self.framework == "PyTorch" and "://" not in compile_dir:  # torch.compile takes only a path
                env["TORCHINDUCTOR_CACHE_DIR"] = f"{compile_dir}/inductor"
            if self.vendor == "neuron":
                env["NEURON_COMPILE_CACHE_URL"] = f"{compile_dir}/neuron"
                if self.framework == "PyTorch" and "://" not in compile_dir:  # TorchNeuron takes only a path
                    env["TORCH_NEURONX_NEFF_CACHE_DIR"] = f"{compile_dir}/neff"
        return env

    def compile_pod_variables(self, slices: int, compile_dir: str | None) -> dict[str, str]:
        env = {"SLICEWAY_MODE": "compile", **self.variables(slices, compile_dir)}
        if self.vendor == "neuron":
            # Neuron's tools otherwise ask the host which chip it has. Its names for them are the families'.
            env["NEURON_PLATFORM_TARGET_OVERRIDE"] = self.accelerator.partition("-")[0]
        return env

    def worker_variables(
        self, slices: int, compile_dir: str | None, checkpoint_dir: str | None
    ) -> dict[str, str]:
        """The variables that are the same for every worker and every attempt of a gang of this size."""
        env = self.variables(slices, compile_dir)
        if checkpoint_dir:
            env["SLICEWAY_CHECKPOINT_DIR"] = checkpoint_dir
        if self.framework != "JAX":
            # By default torchrun kills its workers 30 s after SIGTERM, even if they are still saving.
            env["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] = str(self.grace)
        if self.framework == "PyTorch":
            processes = self.devices_per_worker if self.vendor in ("neuron", "nvidia") else 1
            env["PET_NPROC_PER_NODE"] = str(processes)
        return env


@dataclass(frozen=True, slots=True)
class UltraServerPlace:
    """A host's place in a Trn2 UltraServer, in the Neuron runtime's terms."""

    mode: int  # Neuron's code for the group, which is not its size
    server: str
    node: str


@dataclass(frozen=True, slots=True)
class Peer:
    """One host of a gang."""

    address: str  # an IP address or, without an agent, a DNS name
    ultraserver: UltraServerPlace | None = None


@dataclass(frozen=True)
class Gang:
    """One attempt. Rank 0 listens on `port` and the few ports after it."""

    program: Program
    name: str
    attempt: int
    slices: Sequence[Sequence[Peer]]
    port: int
    by_ip: bool = True
    compile_dir: str | None = None
    checkpoint_dir: str | None = None
    resume: tuple[int, str] | None = None  # the step and its path

    def environments(self, index: int) -> Iterator[list[dict[str, str]]]:
        """For each host of one slice, the variables of each of its workers."""
        shared = self.job_variables | self.slice_variables(index)
        for host in range(len(self.slices[index])):
            workers = range(self.program.workers_per_host)
            yield [shared | self.worker_variables(index, host, worker) for worker in workers]

    @cached_property
    def _first(self) -> str:
        return self.slices[0][0].address

    @cached_property
    def _world(self) -> int:
        return len(self.slices) * len(self.slices[0]) * self.program.workers_per_host

    @cached_property
    def job_variables(self) -> dict[str, str]:
        """The variables that all the workers share."""
        program = self.program
        env = program.worker_variables(len(self.slices), self.compile_dir, self.checkpoint_dir)
        env["SLICEWAY_ATTEMPT"] = str(self.attempt)
        env["SLICEWAY_RANK0_ADDRESS"] = self._first
        if self.resume:
            env |= {"SLICEWAY_RESUME_STEP": str(self.resume[0]), "SLICEWAY_RESUME_PATH": self.resume[1]}
        if program.vendor == "tpu":
            # Set even for one slice: JAX asks the metadata service for any that is missing.
            env["MEGASCALE_NUM_SLICES"] = str(len(self.slices))
            env["MEGASCALE_COORDINATOR_ADDRESS"] = (
                _endpoint(self._first, MEGASCALE_PORT) if self._lists_processes else self._first
            )
        if program.vendor == "neuron":
            env["NEURON_RT_ROOT_COMM_ID"] = _endpoint(self._first, self.port + 1)
            env["NEURON_GLOBAL_TOPOID0_HOST"] = self._first
            if program.framework != "PyTorch":  # under torchrun, torch-neuronx counts the processes itself
                env["NEURON_PJRT_PROCESSES_NUM_DEVICES"] = ",".join(
                    [str(program.devices_per_worker)] * self._world
                )
        if program.ray:
            env[ray_protocol.ENV_HEAD] = _endpoint(self._first, self.port + 2)
        return env | self._for_framework()

    @property
    def _lists_processes(self) -> bool:
        return self.program.workers_per_host > 1 or self.program.tpu_type.startswith("tpu7x")

    def _for_framework(self) -> dict[str, str]:
        program = self.program
        world = str(self._world)
        port = str(self.port)
        env = {}
        if program.framework == "JAX":
            env["JAX_COORDINATOR_ADDRESS"] = _endpoint(self._first, self.port)
            if program.vendor != "tpu":
                # Off TPUs, a bare jax.distributed.initialize() learns its rank only from a launcher
                # that it knows, and Open MPI's variables are the ones with no other effect.
                env |= {"OMPI_MCA_orte_hnp_uri": "sliceway", "OMPI_COMM_WORLD_SIZE": world}
                env["OMPI_COMM_WORLD_LOCAL_RANK"] = "0"
            if program.vendor == "nvidia":
                # With a local rank alone, JAX would take one GPU.
                env["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(program.devices_per_worker)))
                # Without these and NODE_RANK, MaxText would train on each host alone, and say nothing.
                env["JAX_COORDINATOR_IP"] = env["JAX_COORDINATOR_ADDRESS"].rpartition(":")[0]
                env |= {"JAX_COORDINATOR_PORT": port, "NNODES": world}
        elif program.framework == "PyTorch":
            env = {"PET_NNODES": world, "WORLD_SIZE": world}
            env |= {"PET_MASTER_ADDR": self._first, "PET_MASTER_PORT": port}
            env |= {"MASTER_ADDR": self._first, "MASTER_PORT": port}
        return env

    def slice_variables(self, index: int) -> dict[str, str]:
        """The variables that differ between slices."""
        env = {"SLICEWAY_SLICE_ID": str(index)}
        if self.program.vendor == "tpu":
            addresses = [peer.address for peer in self.slices[index]]
            env["MEGASCALE_SLICE_ID"] = str(index)
            env["TPU_NAME"] = f"{self.name}-{index}"
            env["TPU_WORKER_HOSTNAMES"] = ",".join(addresses)
            if self._lists_processes:
                ports = range(TPU_PROCESS_PORT, TPU_PROCESS_PORT + self.program.workers_per_host)
                env["TPU_PROCESS_ADDRESSES"] = ",".join(
                    _endpoint(a, port) for a in addresses for port in ports
                )
        return env

    def worker_variables(self, index: int, host: int, worker: int) -> dict[str, str]:
        """The variables that differ between the workers of one slice."""
        program = self.program
        node = index * len(self.slices[0]) + host
        rank = str(node * program.workers_per_host + worker)
        env = {"SLICEWAY_RANK": rank}
        if program.vendor == "tpu":
            env["TPU_WORKER_ID"] = str(host * program.workers_per_host + worker)
            env["MEGASCALE_PORT"] = str(MEGASCALE_PORT + worker)
            if self._lists_processes:
                env["TPU_PROCESS_PORT"] = str(TPU_PROCESS_PORT + worker)
        elif program.vendor == "neuron":
            env["NEURON_GLOBAL_TOPOID"] = str(node)
            if program.framework != "PyTorch":
                env["NEURON_PJRT_PROCESS_INDEX"] = rank
            if place := self.slices[index][host].ultraserver:
                env["NEURON_RT_ULTRASERVER_MODE"] = str(place.mode)
                env["NEURON_RT_ULTRASERVER_SERVER_ID"] = place.server
                env["NEURON_RT_ULTRASERVER_NODE_ID"] = place.node
        if program.framework == "JAX":
            if program.vendor != "tpu":
                env["OMPI_COMM_WORLD_RANK"] = rank
            if program.vendor == "nvidia":
                env["NODE_RANK"] = rank
            if rank == "0" and self.by_ip and self._first.startswith("127."):
                # The dev cluster's pods share one machine, on all of whose interfaces JAX would listen.
                # Real pods must not get this: it beats the port that a script gives JAX.
                env["JAX_COORDINATOR_BIND_ADDRESS"] = _endpoint(self._first, self.port)
        elif program.framework == "PyTorch":
            env |= {"PET_NODE_RANK": rank, "RANK": rank}
        return env


def _endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
