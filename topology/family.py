"""One kind of accelerator: its figures, its legal shapes, and the node labels that identify it."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from sliceway.api.model import Model
from sliceway.topology.shape import Carve, Shape, Vendor

CUBE_SIDE = 4
CUBE_CHIPS = CUBE_SIDE**3

_Prefix = Annotated[str, Field(pattern=r"^[a-z][a-z0-9]*$", max_length=16)]
_Topology = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,2}(x[1-9][0-9]{0,2}){1,2}$")]


def sides(topology: str) -> tuple[int, ...]:
    """(4, 4, 8) from "4x4x8"."""
    return tuple(int(side) for side in topology.split("x"))


class Family(Model):
    """An entry of the catalogue. Operators write the same fields to add their own."""

    name: _Prefix = Field(description="The first part of its shapes' names: `v5e` in `v5e-256`.")
    aliases: tuple[_Prefix, ...] = Field((), description="Other spellings of the name.")
    vendor: Vendor = Field(Vendor.NONE, description="Whose environment variables its workers get.")
    resource: str = Field("", description="The extended resource that counts its chips.")
    chips_per_host: int = Field(ge=1, le=1024, description="Chips on a full host.")
    carve: Carve = Field(Carve.ANY, description="How slices are cut from a domain.")
    peak_bf16_flops: float = Field(0, ge=0, description="Dense bf16 FLOP/s of one chip.")
    hbm_bytes: int = Field(0, ge=0, description="Memory of one chip.")
    devices_per_chip: int = Field(1, ge=1, description="JAX devices or NeuronCores that one chip shows.")
    architecture: str = Field("", description="Its hosts' `kubernetes.io/arch`, if that is not amd64.")

    sizes: tuple[Annotated[int, Field(ge=1, le=100_000)], ...] = Field(
        (), description="Legal slices, in chips."
    )
    max_hosts: int = Field(0, ge=0, le=10_000, description="Any number of hosts up to this is legal too.")
    topologies: tuple[_Topology, ...] = Field((), description="Legal slices that have a geometry.")
    one_host_topologies: tuple[_Topology, ...] = Field(
        (), description="Geometries that also come as one larger host, named like `v5e-8t`."
    )
    max_cubes: int = Field(0, ge=0, le=1024, description="Any box of up to this many cubes is legal too.")
    sorted_sides: bool = Field(True, description="Whether a box's sides must not decrease.")
    number_per_chip: int = Field(1, ge=1, description="2 where the number in a name counts cores.")

    labels: dict[str, tuple[str, ...]] = Field(
        {}, description="A node is of this family if any of these labels has one of its values."
    )
    domain_labels: tuple[str, ...] = Field(
        (), description="The first of these that a node has names its domain; with none it stands alone."
    )
    position_labels: tuple[str, ...] = Field(
        (), description="Under `aligned`, for each domain label, the label with the host's place from 0."
    )

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not (self.sizes or self.max_hosts or self.topologies or self.max_cubes):
            raise ValueError("needs legal shapes: give sizes, maxHosts, topologies or maxCubes")
        if bool(self.resource) != any(self.labels.values()) or (self.name != "cpu" and not self.resource):
            raise ValueError("needs both a resource and labels, by which its nodes are known")
        if self.carve is Carve.ALIGNED and len(self.position_labels) != len(self.domain_labels):
            raise ValueError("carve: aligned needs one of positionLabels for each of domainLabels")
        if self.carve is Carve.CUBES:
            raise ValueError("carve: cubes can be set only on a scenario's fleet entry")
        if self.vendor is Vendor.TPU and (self.sizes or self.max_hosts):
            raise ValueError("a TPU's shapes have a geometry: give topologies or maxCubes")
        geometric = [math.prod(sides(topology)) for topology in self.topologies]
        for chips in (*self.sizes, *geometric, *([CUBE_CHIPS] if self.max_cubes else [])):
            if chips > self.chips_per_host and chips % self.chips_per_host:
                raise ValueError(f"{chips} chips is not a whole number of {self.chips_per_host}-chip hosts")
        return self

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        """Every legal shape, smallest first. Of equal sizes the most compact gets the numbered name."""
        by_name: dict[str, Shape] = {}
        for chips, topology in self._geometries():
            name = f"{self.name}-{chips * self.number_per_chip}"
            if name in by_name:
                name = f"{self.name}-{topology}"
            by_name[name] = Shape(name, self.name, chips, max(1, chips // self.chips_per_host), topology)
        shapes = list(by_name.values())
        for topology in self.one_host_topologies:
            chips = math.prod(sides(topology))
            shapes.append(Shape(f"{self.name}-{chips}t", self.name, chips, 1, topology))
        return tuple(sorted(shapes, key=lambda shape: shape.chips))

    @cached_property
    def shapes_by_suffix(self) -> dict[str, Shape]:
        """Shapes by what follows the family in a name: both `256` and `16x16`."""
        found = {shape.name.partition("-")[2]: shape for shape in self.shapes}
        for shape in self.shapes:
            if shape.topology:
                found.setdefault(shape.topology, shape)
        return found

    def _geometries(self) -> Iterator[tuple[int, str]]:
        whole_hosts = (hosts * self.chips_per_host for hosts in range(1, self.max_hosts + 1))
        for chips in sorted({*self.sizes, *whole_hosts}):
            yield chips, ""
        boxes = {*map(sides, self.topologies), *self._boxes_of_cubes()}
        for box in sorted(boxes, key=lambda box: (max(box), -min(box), box)):
            yield math.prod(box), "x".join(map(str, box))

    def _boxes_of_cubes(self) -> Iterator[tuple[int, ...]]:
        for a in range(1, self.max_cubes + 1):
            for b in range(1, self.max_cubes // a + 1):
                for c in range(1, self.max_cubes // (a * b) + 1):
                    if a <= b <= c or not self.sorted_sides:
                        yield a * CUBE_SIDE, b * CUBE_SIDE, c * CUBE_SIDE
