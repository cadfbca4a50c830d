"""`sliceway shapes`: look up accelerator names."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from sliceway.cli.terminal import Format, print_data, print_table
from sliceway.topology.catalogue import BUILTIN, Family
from sliceway.topology.shape import Shape


def shapes(
    name: Annotated[
        str | None, typer.Argument(help="A slice such as v5e-256, or a family such as v5e.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the accelerator families, the legal slices of one family, or one slice.

    FLOP/s and memory are those of the whole slice. With --json, a slice gives one object; a family,
    or no name, gives a list of them.
    """
    if name is None:
        found = [shape for family in BUILTIN.families for shape in family.shapes]
    elif BUILTIN.is_family(name):
        found = list(BUILTIN.family(name).shapes)
    else:
        found = [BUILTIN.shape(name)]

    if as_json:
        described = [_describe(shape) for shape in found]
        is_list = name is None or BUILTIN.is_family(name)
        print_data(described if is_list else described[0], Format.JSON)
    elif name is None:
        header = ("FAMILY", "SMALLEST", "LARGEST", "CHIPS/HOST", "CARVE", "BF16/CHIP", "HBM/CHIP")
        print_table(header, map(_family_row, BUILTIN.families))
    else:
        print_table(("NAME", "TOPOLOGY", "CHIPS", "HOSTS", "PEAK BF16", "HBM"), map(_shape_row, found))


def _describe(shape: Shape) -> dict[str, Any]:
    family = BUILTIN.family(shape.family)
    return {
        "name": shape.name,
        "family": shape.family,
        "chips": shape.chips,
        "hosts": shape.hosts,
        "topology": shape.topology,
        "peakBf16Flops": family.peak_bf16_flops * shape.chips,
        "hbmBytes": family.hbm_bytes * shape.chips,
    }


def _family_row(family: Family) -> Sequence[str]:
    largest = max(family.shapes, key=lambda shape: shape.chips)
    return (
        family.name,
        family.shapes[0].name,
        largest.name,
        str(family.chips_per_host),
        family.carve,
        _flops(family.peak_bf16_flops),
        _bytes(family.hbm_bytes),
    )


def _shape_row(shape: Shape) -> Sequence[str]:
    facts = _describe(shape)
    return (
        shape.name,
        shape.topology or "-",
        str(shape.chips),
        str(shape.hosts),
        _flops(facts["peakBf16Flops"]),
        _bytes(facts["hbmBytes"]),
    )


def _flops(rate: float) -> str:
    return _scaled(rate, ((1e18, "EFLOP/s"), (1e15, "PFLOP/s"), (1e12, "TFLOP/s")))


def _bytes(size: int) -> str:
    return _scaled(size, ((2**50, "PiB"), (2**40, "TiB"), (2**30, "GiB")))


def _scaled(amount: float, units: Iterable[tuple[float, str]]) -> str:
    return next((f"{amount / size:.4g} {unit}" for size, unit in units if amount >= size), "-")
