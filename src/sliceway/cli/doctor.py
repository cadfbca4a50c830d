"""`sliceway doctor`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from sliceway.cli.options import Kubeconfig, KubeContext, with_client
from sliceway.operations.doctor import STATES, Note, Report, examine


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def doctor(
    output: Annotated[Output, typer.Option("--output", "-o", help="The format.")] = Output.TEXT,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Check an installation, and say which nodes Sliceway cannot use and why.

    Exits 1 if there is a problem that keeps every job from running. It changes nothing.
    """
    report = with_client(kubeconfig, context, examine)
    if output is Output.JSON:
        parts = asdict(report)
        parts["notUnderstood"] = parts.pop("not_understood")
        print(json.dumps({"ok": report.ok, **parts}, indent=2))
    else:
        for line in _lines(report):
            # Reasons quote annotations and statuses, which must not be able to drive the terminal.
            print("".join(c if c.isprintable() else repr(c)[1:-1] for c in line))
    if not report.ok:
        raise typer.Exit(1)


def _lines(report: Report) -> Iterator[str]:
    yield from _aligned([(check.result, check.name, check.message) for check in report.checks])
    if report.fleet:
        header = ("FAMILY", "DOMAINS", "CHIPS", "HOSTS", *(state.upper() for state in STATES))
        rows = [
            (each.family, each.domains, each.chips, sum(each.hosts.values()), *each.hosts.values())
            for each in report.fleet
        ]
        yield ""
        yield from _aligned([header, *rows])
    yield from _section("Hosts that take no slices", report.unhealthy)
    yield from _section("Domains that lack hosts", report.incomplete)
    yield from _section("Nodes that are not understood", report.not_understood)


def _section(heading: str, notes: list[Note]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for note in notes:
        by_reason[note.reason].append(note.name)
    if notes:
        yield from ("", f"{heading}:")
    for reason, names in by_reason.items():
        yield f"  {reason}"
        yield from (f"    {name}" for name in names)


def _aligned(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
