"""Results in the terminal. Names come from users' files, so nothing here is read as markup."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sliceway.api.words import as_line
from sliceway.simulations.report import tables
from sliceway.simulations.results.schema import Result

_MOST_JOBS = 12


def print_summary(console: Console, results: Sequence[Result]) -> None:
    """Several results are one scenario under several policies; the first is shown in detail."""
    first = results[0]
    console.print(_text(f"{first.scenario} (simulated)", "bold"))
    console.print(_text(tables.heading(first)), soft_wrap=True)
    print_grid(console, tables.outcome_grid(results))
    print_grid(console, tables.losses_grid(results))
    if len(first.jobs) > 1:
        print_grid(console, tables.queues_grid(results))
    if len(results) == 1:
        print_grid(console, tables.jobs_grid(first, _MOST_JOBS))
    print_lines(console, [*tables.remarks(first, _MOST_JOBS), tables.assumptions(first.costs)])


def print_grid(console: Console, grid: tables.Grid) -> None:
    if not grid.rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(grid.header):
        table.add_column(
            _text(name), justify="left" if index < grid.text_columns else "right", overflow="fold"
        )
    for row in grid.rows:
        table.add_row(*map(_text, row))
    console.print()
    console.print(_text(grid.title, "bold"))
    console.print(table)


def print_lines(console: Console, lines: Sequence[str]) -> None:
    console.print()
    for line in lines:
        console.print(_text(line), soft_wrap=True)


def _text(text: str, style: str = "") -> Text:
    return Text(as_line(text), style)
