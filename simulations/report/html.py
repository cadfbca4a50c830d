"""One HTML page that needs no network: the chart library and the data are inside it."""

from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment
from plotly.offline import get_plotlyjs

from sliceway.simulations.report import charts, tables
from sliceway.simulations.results.history import History
from sliceway.simulations.results.schema import Result

_MOST_JOBS = 50


def run_report(runs: Sequence[tuple[Result, History]]) -> str:
    """Several runs are one scenario under several policies; the first is shown in detail."""
    results = [result for result, _ in runs]
    first, history = runs[0]
    sections: list[charts.Chart | tables.Table] = [
        tables.outcome_table(results),
        charts.losses(results),
        charts.timeline(first, history),
        charts.utilization(runs),
    ]
    if len(first.jobs) > 1:
        sections += [charts.backlog(first, history), charts.waits(first)]
    sections += [tables.queues_table(results), tables.jobs_table(first, _MOST_JOBS)]
    remarks = [*tables.remarks(first, _MOST_JOBS), tables.assumptions(first.costs)]
    if len(runs) > 1:
        remarks.insert(0, f"Where no policy is named, the figures are those of {first.policy}.")
    return page(first.scenario, tables.heading(first), sections, remarks)


def page(
    title: str, subtitle: str, sections: Sequence[charts.Chart | tables.Table], remarks: Sequence[str]
) -> str:
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    return template.render(
        title=title, subtitle=subtitle, sections=sections, remarks=remarks, library=get_plotlyjs()
    )
