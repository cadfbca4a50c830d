"""Accelerator families, and the shape of one slice."""

from dataclasses import dataclass
from enum import StrEnum


class Carve(StrEnum):
    """How slices are cut from a domain."""

    WHOLE = "whole"
    ALIGNED = "aligned"
    ANY = "any"
    CUBES = "cubes"


class Vendor(StrEnum):
    """Whose environment variables a worker gets."""

    TPU = "tpu"
    NEURON = "neuron"
    NVIDIA = "nvidia"
    NONE = "none"


@dataclass(frozen=True, slots=True)
class Shape:
    """One legal slice. A `cpu` host counts as one chip."""

    name: str
    family: str
    chips: int
    hosts: int
    # Such as "4x4x8". Empty for accelerators whose slices have a size but no geometry.
    topology: str = ""

    @property
    def chips_per_host(self) -> int:
        return self.chips // self.hosts
