"""One HTML page that needs no network: the chart library and the data are inside it."""

from collections.abc import Mapping, Sequence
from importlib.resources import files

from jinja2 import Environment
from plotly.offline import get_plotlyjs

from sliceway.simulations.report import charts, tables, verdict
from sliceway.simulations.results.history import History
from sliceway.simulations.results.schema import Result

_MOST_JOBS = 50


def run_report(runs: Sequence[tuple[Result, History]]) -> str:
    """Several runs are one scenario under several policies; the first is shown in detail."""
    results = [result for result, _ in runs]
    first, history = runs[0]
    sections: list[charts.Chart | tables.Table] = [
        tables.outcome_table(results),
        *([charts.serving(first, history)] if first.services else []),
        tables.services_table(results),
        tables.losses_table(results),
        charts.losses(results),
        charts.timeline(first, history),
        charts.utilization(runs),
    ]
    if len(first.jobs) > 1:
        sections += [charts.backlog(first, history), charts.waits(first)]
    sections += [tables.queues_table(results), tables.jobs_table(first, _MOST_JOBS)]
    remarks = [*tables.remarks(first, _MOST_JOBS), tables.assumptions(first.costs)]
    if len(runs) > 1:
        remarks.insert(0, f"The notes on single jobs are from the run under {first.policy}.")
    opening = verdict.verdict(results)
    if len(runs) > 1 and any(result.fleet.faults for result in results):
        opening.append(
            "This is one seed. With --seeds 10 --compare, a report shows whether a lead is chance."
        )
    terms = verdict.terms((result.policy for result in results), first)
    return page(first.scenario, tables.heading(first), opening, terms, sections, remarks)


def page(
    title: str,
    subtitle: str,
    opening: Sequence[str],
    terms: Mapping[str, str],
    sections: Sequence[charts.Chart | tables.Table],
    remarks: Sequence[str],
) -> str:
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    return template.render(
        title=title,
        subtitle=subtitle,
        verdict=opening,
        terms=terms,
        sections=[each for each in sections if isinstance(each, charts.Chart) or each.rows],
        remarks=remarks,
        library=get_plotlyjs(),
    )
