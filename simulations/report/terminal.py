"""Results in the terminal. Names come from users' files, so nothing here is read as markup."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from sliceway.simulations.report import tables
from sliceway.simulations.report.verdict import verdict
from sliceway.simulations.results.schema import Result
from sliceway.words import as_line

_MOST_JOBS = 12


def print_summary(console: Console, results: Sequence[Result]) -> None:
    """Several results are one scenario under several policies; the first is shown in detail."""
    first = results[0]
    console.print(_text(f"{first.scenario} (simulated)", "bold"))
    console.print(_text(tables.heading(first)), soft_wrap=True)
    if len(results) > 1:
        print_lines(console, verdict(results))
    print_table(console, tables.outcome_table(results))
    print_table(console, tables.losses_table(results))
    print_table(console, tables.services_table(results))
    if len(first.jobs) > 1:
        print_table(console, tables.queues_table(results))
    if len(results) == 1:
        print_table(console, tables.jobs_table(first, _MOST_JOBS))
    print_lines(console, [*tables.remarks(first, _MOST_JOBS), tables.assumptions(first.costs)])


def print_table(console: Console, table: tables.Table) -> None:
    if not table.rows:
        return
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(table.header):
        drawn.add_column(
            _text(name), justify="left" if index < table.text_columns else "right", overflow="fold"
        )
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    console.print()
    console.print(_text(table.title, "bold"))
    console.print(drawn)


def print_lines(console: Console, lines: Sequence[str]) -> None:
    console.print()
    for line in lines:
        console.print(_text(line), soft_wrap=True)


def _text(text: str, style: str = "") -> Text:
    return Text(as_line(text), style)
