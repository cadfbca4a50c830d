"""`sliceway doctor`."""

from collections import defaultdict

import msgspec
import typer
from pydantic.alias_generators import to_camel

from sliceway.cli.options import Kubeconfig, KubeContext, Output, with_client
from sliceway.cli.terminal import print_data, print_out, print_table
from sliceway.operations.doctor import STATES, Note, Report, examine
from sliceway.topology.host import QUARANTINED
from sliceway.words import as_line


def doctor(output: Output = None, kubeconfig: Kubeconfig = None, context: KubeContext = None) -> None:
    """Check an installation, and say which nodes Sliceway cannot use and why.

    Exits 1 if there is a problem that keeps every job from running. It changes nothing.
    """
    report = with_client(kubeconfig, context, examine)
    parts = {to_camel(key): value for key, value in msgspec.to_builtins(report).items()}
    if not print_data({"ok": report.ok, **parts}, output):
        _print(report)
    if not report.ok:
        raise typer.Exit(1)


def _print(report: Report) -> None:
    print_table(
        ("RESULT", "CHECK", "MESSAGE"), ((each.result, each.name, each.message) for each in report.checks)
    )
    if report.fleet:
        header = ("FAMILY", "DOMAINS", "CHIPS", "HOSTS", *(state.upper() for state in STATES))
        rows = [
            (each.family, each.domains, each.chips, sum(each.hosts.values()), *each.hosts.values())
            for each in report.fleet
        ]
        print_out()
        print_table(header, rows)
    unusable = [Note(each.name, f"{each.health}: {each.reason}") for each in report.unusable_hosts]
    _print_section("Hosts that take no slices", unusable)
    if any(each.health == QUARANTINED for each in report.unusable_hosts):
        print_out("  A quarantined host kept failing first; `sliceway drain NODE --undo` lifts that.")
    _print_section("Domains that lack hosts", report.incomplete_domains)
    _print_section("Nodes that are not understood", report.unknown_nodes)


def _print_section(heading: str, notes: list[Note]) -> None:
    by_reason = defaultdict(list)
    for note in notes:
        by_reason[note.reason].append(note.name)
    if notes:
        print_out(f"\n{heading}:")
    for reason, names in by_reason.items():
        print_out(f"  {as_line(reason)}")
        for name in names:
            print_out(f"    {name}")
