"""The accelerators and network levels that Sliceway knows without being told. Figures are the vendors'."""

from sliceway.topology.family import Family
from sliceway.topology.host import BLOCK
from sliceway.topology.shape import Carve, Vendor

ARCHITECTURE = "kubernetes.io/arch"
OPERATING_SYSTEM = "kubernetes.io/os"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
GKE_TPU_ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
GKE_TPU_TOPOLOGY = "cloud.google.com/gke-tpu-topology"
GKE_NODE_POOL = "cloud.google.com/gke-nodepool"
GKE_CHIP_COUNT = "cloud.google.com/gke-accelerator-count"
GKE_GPU = "cloud.google.com/gke-accelerator"
GKE_BLOCK = "cloud.google.com/gce-topology-block"
GKE_SUBBLOCK = "cloud.google.com/gce-topology-subblock"
AWS_BLOCK = "topology.k8s.aws/network-node-layer-2"
AWS_ULTRASERVER = "topology.k8s.aws/ultraserver-id"
NEURON_SERVER = "neuron.amazonaws.com/ultraserver-server-id-4"
NEURON_SERVER_POSITION = "neuron.amazonaws.com/ultraserver-node-id-4"
NEURON_PAIR = "neuron.amazonaws.com/ultraserver-server-id-2"
NEURON_PAIR_POSITION = "neuron.amazonaws.com/ultraserver-node-id-2"
NVIDIA_PRODUCT = "nvidia.com/gpu.product"
NVIDIA_CLIQUE = "nvidia.com/gpu.clique"

CPU = "cpu"
SUBBLOCK = "subblock"

# Widest first. Of a level's label keys, the first that a node has gives its place.
LEVELS: dict[str, tuple[str, ...]] = {
    "zone": ("topology.kubernetes.io/zone", "topology.k8s.aws/zone-id"),
    BLOCK: (GKE_BLOCK, AWS_BLOCK, "fabric.topograph.run/tier-1"),
    SUBBLOCK: (GKE_SUBBLOCK,),
}

_GIB = 2**30
_FLAT = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
_PARTS_OF_A_CUBE = ("2x2x1", "2x2x2", "2x2x4", "2x4x4")


def _tpu(name: str, label: str, tflops: int, hbm_gib: int, **rest: object) -> Family:
    return Family.model_validate(
        {
            "name": name,
            "vendor": Vendor.TPU,
            "resource": "google.com/tpu",
            "chips_per_host": 4,
            "carve": Carve.WHOLE,
            "peak_bf16_flops": tflops * 1e12,
            "hbm_bytes": hbm_gib * _GIB,
            "labels": {GKE_TPU_ACCELERATOR: (label,)},
            "domain_labels": (GKE_NODE_POOL,),
            **rest,
        }
    )


def _aws(*instance_types: str) -> tuple[str, ...]:
    """HyperPod writes the same instance types with a prefix."""
    return (*instance_types, *(f"ml.{name}" for name in instance_types))


def _nvl72(name: str, hbm_gb: int, *instance_types: str) -> Family:
    """A rack of 18 Grace Blackwell hosts."""
    return Family(
        name=name,
        vendor=Vendor.NVIDIA,
        resource="nvidia.com/gpu",
        chips_per_host=4,
        peak_bf16_flops=2500e12,
        hbm_bytes=hbm_gb * 10**9,
        architecture="arm64",
        max_hosts=18,
        labels={
            GKE_GPU: (f"nvidia-{name}",),
            INSTANCE_TYPE: _aws(*instance_types),
            NVIDIA_PRODUCT: (f"NVIDIA-{name.upper()}",),
        },
        domain_labels=(
            NVIDIA_CLIQUE,
            AWS_ULTRASERVER,
            "accelerator.topograph.run/domain",
            "network.topology.nvidia.com/accelerator",  # Topograph's earlier name for it
            GKE_SUBBLOCK,
        ),
    )


# Inferentia2 chips by instance type.
INF2_CHIPS = {
    name: chips
    for size, chips in (("48xlarge", 12), ("24xlarge", 6), ("8xlarge", 1), ("xlarge", 1))
    for name in _aws(f"inf2.{size}")
}

_2D = {"topologies": _FLAT, "one_host_topologies": ("2x4",)}
_3D = {"topologies": _PARTS_OF_A_CUBE, "number_per_chip": 2}
_3D_FROM_ONE_CHIP = _3D | {"topologies": ("1x1x1", *_PARTS_OF_A_CUBE)}
# Pods select the first, unless their template selects the second, which only single hosts have.
_V5E = ("tpu-v5-lite-podslice", "tpu-v5-lite-device")

FAMILIES = (
    _tpu("v4", "tpu-v4-podslice", 275, 32, max_cubes=64, sorted_sides=False, **_3D),
    _tpu("v5e", _V5E[0], 197, 16, aliases=("v5litepod",), labels={GKE_TPU_ACCELERATOR: _V5E}, **_2D),
    _tpu("v5p", "tpu-v5p-slice", 459, 95, max_cubes=140, **_3D),
    _tpu("v6e", "tpu-v6e-slice", 918, 32, **_2D),
    _tpu(
        "tpu7x", "tpu7x", 2307, 192, aliases=("v7x",), max_cubes=144, devices_per_chip=2, **_3D_FROM_ONE_CHIP
    ),
    Family(
        name="trn1",
        vendor=Vendor.NEURON,
        resource="aws.amazon.com/neuron",
        chips_per_host=16,
        peak_bf16_flops=190e12,
        hbm_bytes=32 * _GIB,
        devices_per_chip=2,
        sizes=(16,),
        labels={INSTANCE_TYPE: _aws("trn1.32xlarge", "trn1n.32xlarge")},
    ),
    Family(
        name="trn2",
        vendor=Vendor.NEURON,
        resource="aws.amazon.com/neuron",
        chips_per_host=16,
        carve=Carve.ALIGNED,
        peak_bf16_flops=667e12,
        hbm_bytes=96 * _GIB,
        devices_per_chip=4,  # logical NeuronCores, at the default of two physical cores each
        sizes=(16, 32, 64),
        labels={INSTANCE_TYPE: _aws("trn2.48xlarge", "trn2u.48xlarge")},
        domain_labels=(NEURON_SERVER, NEURON_PAIR),
        position_labels=(NEURON_SERVER_POSITION, NEURON_PAIR_POSITION),
    ),
    Family(
        name="inf2",
        vendor=Vendor.NEURON,
        resource="aws.amazon.com/neuron",
        chips_per_host=12,
        peak_bf16_flops=190e12,
        hbm_bytes=32 * _GIB,
        devices_per_chip=2,
        sizes=(1, 6, 12),
        labels={INSTANCE_TYPE: tuple(INF2_CHIPS)},
    ),
    Family(
        name="h100",
        vendor=Vendor.NVIDIA,
        resource="nvidia.com/gpu",
        chips_per_host=8,
        peak_bf16_flops=990e12,
        hbm_bytes=80 * 10**9,
        sizes=tuple(range(1, 9)),
        labels={
            GKE_GPU: ("nvidia-h100-80gb", "nvidia-h100-mega-80gb"),
            INSTANCE_TYPE: _aws("p5.48xlarge"),
            NVIDIA_PRODUCT: ("NVIDIA-H100-80GB-HBM3",),
        },
    ),
    _nvl72("gb200", 186, "p6e-gb200.36xlarge"),
    _nvl72("gb300", 279),
    Family(name=CPU, chips_per_host=1, max_hosts=5000),
)
