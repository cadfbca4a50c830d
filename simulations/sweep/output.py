"""A sweep as a table, as CSV and as a page of charts."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable

from sliceway.simulations.report import charts, tables
from sliceway.simulations.report.html import page
from sliceway.simulations.report.verdict import terms
from sliceway.simulations.sweep.run import Estimate, Point, Sweep
from sliceway.words import listed

_SHOWN: dict[str, tuple[str, Callable[[float], str]]] = {
    "goodput": ("goodput", "{:.2%}".format),
    "utilization": ("utilization", tables.percent),
    "duration": ("simulated time", tables.span),
    "p95Wait": ("p95 wait", tables.span),
    "restarts": ("restarts", tables.amount),
}


def heading(sweep: Sweep) -> str:
    if len(sweep.seeds) == 1:
        return f"seed {sweep.seeds[0]} alone; --seeds adds confidence intervals"
    return f"means over seeds {sweep.seeds[0]} to {sweep.seeds[-1]}, \u00b1 their 95% confidence intervals"


def remarks(sweep: Sweep) -> list[str]:
    return list(dict.fromkeys(tables.assumptions(point.costs) for point in sweep.points))


def table(sweep: Sweep) -> tables.Table:
    paths = list(sweep.points[0].values)
    metrics = _varying_metrics(sweep)
    last_words = [path.rpartition(".")[2] for path in paths]
    if len(set(last_words)) == len(paths):
        paths = last_words
    rows = [
        [
            *point.values.values(),
            point.policy,
            *(_cell(point.metrics[each], _SHOWN[each][1]) for each in metrics),
        ]
        for point in sweep.points
    ]
    return tables.Table(
        "Sweep", [*paths, "policy", *(_SHOWN[each][0] for each in metrics)], rows, len(paths) + 1
    )


def to_csv(sweep: Sweep) -> str:
    text = io.StringIO()
    first = sweep.points[0]
    costs = dict.fromkeys(name for point in sweep.points for name in point.costs)
    writer = csv.writer(text, lineterminator="\n")
    figures = [name for metric in first.metrics for name in (metric, f"{metric}Ci95")]
    writer.writerow([*first.values, "policy", "seeds", *figures, *(f"assumed.{name}" for name in costs)])
    for point in sweep.points:
        numbers = [number for each in point.metrics.values() for number in (each.mean, each.ci95)]
        writer.writerow(
            [*point.values.values(), point.policy, len(sweep.seeds), *numbers, *map(point.costs.get, costs)]
        )
    return text.getvalue()


def to_html(sweep: Sweep) -> str:
    figures = [_chart(sweep, metric) for metric in _varying_metrics(sweep)]
    sections: list[charts.Chart | tables.Table] = [*figures[:1], table(sweep), *figures[1:]]
    words = terms(_policies(sweep))
    return page(sweep.scenario, heading(sweep), verdict(sweep), words, sections, remarks(sweep))


def verdict(sweep: Sweep) -> list[str]:
    """Which combination has the best goodput, and whether its lead could be chance."""
    measured = [
        (each, point) for point in sweep.points if (each := point.metrics["goodput"]).mean is not None
    ]
    if not measured:
        return ["No job got chips, so there is no goodput."]
    (best, point), *others = sorted(measured, key=lambda pair: -(pair[0].mean or 0))
    show = _SHOWN["goodput"][1]
    if not others:
        return [f"Under {_name(point)}, goodput is {_cell(best, show)}."]
    second, rival = others[0]
    if (lead := (best.mean or 0) - (second.mean or 0)) == 0:
        return [f"{_name(point)} and {_name(rival)} share the best goodput, {_cell(best, show)}."]
    sentences = [
        f"{_name(point)} has the best goodput, {_cell(best, show)} against {_cell(second, show)} for the "
        f"next, {_name(rival)}."
    ]
    if best.ci95 is not None and second.ci95 is not None:
        overlap = lead <= best.ci95 + second.ci95
        sentences.append(
            "Their confidence intervals overlap, so the lead may be chance."
            if overlap
            else "Their confidence intervals do not overlap."
        )
    return sentences


def _name(point: Point) -> str:
    values = listed([f"{path}={value}" for path, value in point.values.items()])
    return f"{point.policy} with {values}" if values else point.policy


def _policies(sweep: Sweep) -> list[str]:
    return list(dict.fromkeys(point.policy for point in sweep.points))


def _varying_metrics(sweep: Sweep) -> list[str]:
    """Goodput, and whatever else is not the same in every run."""
    first = sweep.points[0].metrics
    return [
        metric
        for metric in _SHOWN
        if metric == "goodput"
        or first[metric].ci95
        or any(point.metrics[metric] != first[metric] for point in sweep.points)
    ]


def _cell(estimate: Estimate, show: Callable[[float], str]) -> str:
    if estimate.mean is None:
        return "-"
    return show(estimate.mean) + (f" \u00b1{show(estimate.ci95)}" if estimate.ci95 is not None else "")


def _chart(sweep: Sweep, metric: str) -> charts.Chart:
    """The first path runs along the axis; each policy and value of the other paths gets a line."""
    across = next(iter(sweep.points[0].values), "policy")
    lines: defaultdict[str, list[Point]] = defaultdict(list)
    for point in sweep.points:
        lines[", ".join([point.policy, *list(point.values.values())[1:]])].append(point)
    name, show = _SHOWN[metric]
    unit = 3600 if show is tables.span else 1
    data = [
        {
            "type": "scatter",
            "mode": "lines+markers",
            "name": charts.label(line),
            "x": [charts.label(point.values.get(across, point.policy)) for point in points],
            "y": [(mean := point.metrics[metric].mean) and mean / unit for point in points],
            "error_y": {"array": [(point.metrics[metric].ci95 or 0) / unit for point in points]},
        }
        for line, points in lines.items()
    ]
    is_share = metric in ("goodput", "utilization")
    return charts.chart(
        name.capitalize(),
        _policies(sweep),
        "Bars are 95% confidence intervals of the mean." if len(sweep.seeds) > 1 else "",
        data,
        height=340,
        showlegend=True,
        xaxis=charts.axis(charts.label(across), type="category"),
        yaxis=charts.axis("hours" if unit > 1 else name, tickformat=".1%" if is_share else ""),
    )
