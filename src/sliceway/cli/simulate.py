"""`sliceway simulate`: run the scheduler on a scenario, in virtual time."""

import gc
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from sliceway.api.errors import InputError, quoted
from sliceway.cli import collector
from sliceway.simulations.engine import driver
from sliceway.simulations.engine.baselines import PROFILES
from sliceway.simulations.report import terminal
from sliceway.simulations.results.history import History
from sliceway.simulations.results.schema import Result, to_json
from sliceway.simulations.scenario.bundled import bundled_scenarios
from sliceway.simulations.scenario.load import ResolvedScenario, load_scenario
from sliceway.simulations.sweep.run import Sweep, run_sweep


def simulate(
    scenario: Annotated[
        str | None, typer.Argument(help="A scenario file, or a bundled scenario's name.")
    ] = None,
    show_list: Annotated[bool, typer.Option("--list", help="List the bundled scenarios.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of the summary.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="F.html", help="Also write a page of charts.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Replace the scenario's seed.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="PATH=VALUE", help="Change a value, as in jobs.big.spec.slices=100."),
    ] = None,
    policy: Annotated[
        str | None, typer.Option(metavar="P", help="sliceway (the default), baseline or baseline-tuned.")
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Run all three policies.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Check the scheduler's invariants throughout.")
    ] = False,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH=V1,V2", help="Run once for each value. Repeat it for a grid."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Average over this many seeds, with intervals.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="F.csv", help="Also write a sweep's table.")] = None,
    ray_address: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run a sweep on this Ray cluster.")
    ] = None,
) -> None:
    """Run the real scheduler on a modelled fleet, with jobs and faults, in virtual time.

    The two baseline policies model Kueue with JobSet, under the same faults and costs.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a job's name may not be in the locale's charset
    if show_list:
        _list_scenarios(as_json)
        return
    if scenario is None:
        raise InputError("name a scenario file, or one of the bundled scenarios that --list shows")
    policies = _policies(policy, compare)
    overrides = [*(assignments or []), *([] if seed is None else [f"seed={seed}"])]
    for path in filter(None, (report, csv)):
        _check_writable(path, scenario)

    if sweep or seeds or csv or ray_address:
        with _progress_bar("sweeping") as progress:
            swept = run_sweep(
                scenario,
                sweep or [],
                overrides=overrides,
                policies=policies,
                seeds=seeds or 1,
                check=check,
                ray_address=ray_address,
                progress=progress,
            )
        _show_sweep(swept, as_json, csv, report)
    else:
        with collector.paused():
            loaded = load_scenario(scenario, overrides)
        _run(loaded, policies, check, as_json, report)


def _list_scenarios(as_json: bool) -> None:
    described = bundled_scenarios()
    if as_json:
        _print_json([{"name": name, "description": text} for name, text in described.items()])
        return
    width = max(map(len, described)) + 2
    for name, text in described.items():
        print(f"{name:{width}}{text}")


def _policies(policy: str | None, compare: bool) -> list[str]:
    if policy is not None and policy not in PROFILES:
        raise InputError(f"--policy: {quoted(policy)} is unknown; the policies are {', '.join(PROFILES)}")
    if policy is not None and compare:
        raise InputError("--compare runs every policy; leave out --policy")
    return list(PROFILES) if compare else [policy or "sliceway"]


def _run(
    scenario: ResolvedScenario, policies: Sequence[str], check: bool, as_json: bool, report: Path | None
) -> None:
    results: list[Result] = []
    histories = [History() for _ in policies]
    with driver.rare_collections(scenario):
        for policy, history in zip(policies, histories, strict=True):
            if results:
                gc.collect()  # frees the run before
            with _progress_bar(policy) as progress:
                kept = history if report else None
                results.append(
                    driver.simulate(scenario, policy, check=check, history=kept, progress=progress)
                )
        gc.freeze()  # or the next collection, at the latest on exit, would go through every job
    if as_json:
        _print_json(results[0] if len(results) == 1 else {"version": 1, "runs": results})
    else:
        terminal.print_summary(Console(), results)
    if report:
        from sliceway.simulations.report.html import run_report

        _write(report, run_report(list(zip(results, histories, strict=True))))


def _show_sweep(sweep: Sweep, as_json: bool, csv: Path | None, report: Path | None) -> None:
    from sliceway.simulations.sweep import output

    if as_json:
        _print_json(sweep)
    else:
        console = Console()
        terminal.print_table(console, output.table(sweep))
        caption = f"{sweep.scenario}, simulated: {output.heading(sweep)}."
        terminal.print_lines(console, [caption, *output.remarks(sweep)])
    if csv:
        _write(csv, output.to_csv(sweep))
    if report:
        _write(report, output.to_html(sweep))


@contextmanager
def _progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=1)
        yield lambda share: bar.update(task, completed=share)


def _print_json(value: object) -> None:
    typer.echo(to_json(value), nl=False)


def _check_writable(path: Path, scenario: str) -> None:
    """Refuses a bad output file before the run, which may be long."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path}: cannot be written; name a file in a folder that exists")
    if path.resolve() == Path(scenario).resolve():
        raise InputError(f"{path}: is the scenario itself; name another file for the output")


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    print(f"Wrote {path}", file=sys.stderr)
