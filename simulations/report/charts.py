"""The report's Plotly figures. Each stays the same size however many jobs and faults there were."""

import html
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from sliceway.simulations.report import tables
from sliceway.simulations.results.history import History
from sliceway.simulations.results.schema import Result
from sliceway.simulations.results.stats import percentile
from sliceway.words import counted, listed

_BINS = 300
_TIMELINE_JOBS = 40
_SPANS_PER_JOB = 1500
_MARKED_INCIDENTS = 1000
_WAIT_QUEUES = 8
_LACK_OF_CHIPS = ("queued", "shrunk")

# Okabe and Ito's colours, which stay apart for colour-blind readers, with violet for their black.
_PALETTE = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#8B6BD1"]
_PHASE_COLOURS = {
    "Running": "#009E73",
    "Queued": "rgba(140, 150, 165, 0.45)",
    "Compiling": "#CC79A7",
    "Starting": "#56B4E9",
    "Recovering": "#E69F00",
    "Suspended": "#666666",
}
_INCIDENTS = {"fault": "host fault", "notice": "maintenance notice", "crash": "worker exit", "hang": "hang"}

Series = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    caption: str
    figure: dict[str, Any]
    policies: Sequence[str]  # those that it shows


def chart(
    title: str, policies: Sequence[str], caption: str, data: list[Series], height: int = 280, **layout: Any
) -> Chart:
    for name in ("xaxis", "yaxis"):
        plain = {"automargin": True, "zeroline": False, "ticklabelstandoff": 6}
        layout[name] = {**plain, **layout.get(name, {})}
    common = {
        "height": height,
        "colorway": _PALETTE,
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "margin": {"t": 36, "r": 16, "b": 48, "l": 48},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    }
    return Chart(title, caption, {"data": data, "layout": {**common, **layout}}, policies)


def label(text: str, longest: int = 40) -> str:
    """Escapes a name, since Plotly reads labels as HTML. A long one keeps its end, where names differ."""
    if len(text) > longest:
        text = f"{text[: longest - 7]}\u2026{text[-6:]}"
    return html.escape(text, quote=False)


def axis(title: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": title, "standoff": 10}, **settings}


@dataclass(frozen=True, slots=True)
class _TimeScale:
    """Shows a run's times in a unit that suits its length."""

    end: float
    unit: float
    name: str

    @classmethod
    def until(cls, end: float) -> "_TimeScale":
        units = ((86400, "days"), (3600, "hours"), (60, "minutes"))
        unit, name = next((each for each in units if end >= 3 * each[0]), (1, "seconds"))
        return cls(end or 1, unit, name)

    def __call__(self, seconds: float) -> float:
        return round(seconds / self.unit, 6)

    def axis(self) -> dict[str, Any]:
        return axis(f"simulated {self.name}", range=[0, self(self.end)])

    def middles(self) -> list[float]:
        return [self((index + 0.5) * self.end / _BINS) for index in range(_BINS)]

    def means(self, levels: Sequence[tuple[float, float]]) -> list[float]:
        """The mean in each bin of a level that holds from each time to the next."""
        width = self.end / _BINS
        sums = [0.0] * _BINS
        for (start, level), (stop, _) in pairwise([*levels, (self.end, 0)]):
            for index in range(int(start / width), min(_BINS, int(stop / width) + 1)):
                sums[index] += level * max(0, min(stop, (index + 1) * width) - max(start, index * width))
        return [total / width for total in sums]


def timeline(result: Result, history: History) -> Chart:
    scale = _TimeScale.until(result.duration)
    jobs = tables.largest_jobs(result, _TIMELINE_JOBS)
    spans: defaultdict[str, list[tuple[int, float, float]]] = defaultdict(list)
    for row, job in enumerate(jobs, start=1):
        for start, stop, phase in _spans(history.phases.get(job.name, []), scale.end):
            spans[phase].append((row, start, stop))
    bars: list[Series] = [
        {
            "type": "bar",
            "orientation": "h",
            "name": phase,
            "y": [row for row, _, _ in spans[phase]],
            "base": [scale(start) for _, start, _ in spans[phase]],
            "x": [scale(stop - start) for _, start, stop in spans[phase]],
            "width": 0.7,
            "hovertext": [f"{phase} for {tables.span(stop - start)}" for _, start, stop in spans[phase]],
            "hoverinfo": "text",
            "marker": {"color": colour, "line": {"width": 0}},
        }
        for phase, colour in _PHASE_COLOURS.items()
        if spans[phase]
    ]
    shown = "Every job" if len(jobs) == len(result.jobs) else f"The {len(jobs)} largest jobs"
    names = ["incidents" if history.incidents else "", *(label(job.name, 18) for job in jobs)]
    counts = Counter(each.kind for each in history.incidents)
    incidents = listed([counted(counts[kind], noun) for kind, noun in _INCIDENTS.items() if counts[kind]])
    marked = f" The top row marks {incidents}." if incidents else ""
    return chart(
        "Timeline",
        [result.policy],
        f"{shown}.{marked} Zoom in to see a recovery.",
        [*bars, _incident_marks(history, scale)],
        height=130 + max(90, 19 * len(names)),
        barmode="overlay",
        showlegend=True,
        xaxis=scale.axis(),
        yaxis={
            "tickvals": list(range(len(names))),
            "ticktext": names,
            "range": [len(names) - 0.5, -0.5],
            "showgrid": False,
            "fixedrange": True,
        },
    )


def _spans(changes: Sequence[tuple[float, str]], end: float) -> Iterator[tuple[float, float, str]]:
    spans = [(start, stop, phase) for (start, phase), (stop, _) in pairwise([*changes, (end, "")])]
    if len(spans) <= _SPANS_PER_JOB:
        yield from (each for each in spans if each[1] > each[0])
        return
    # Too many to draw: each run of spans becomes one span a phase, which keeps the phases' shares.
    size = 4 * len(spans) // _SPANS_PER_JOB
    for first in range(0, len(spans), size):
        seconds: defaultdict[str, float] = defaultdict(float)
        for start, stop, phase in spans[first : first + size]:
            seconds[phase] += stop - start
        edges = accumulate(seconds.values(), initial=spans[first][0])
        yield from (
            (start, stop, phase) for (start, stop), phase in zip(pairwise(edges), seconds, strict=True)
        )


def _incident_marks(history: History, scale: _TimeScale) -> Series:
    if len(history.incidents) <= _MARKED_INCIDENTS:
        marks = [(each.at, f"{_INCIDENTS[each.kind]} on {label(each.host)}") for each in history.incidents]
    else:
        width = scale.end / _MARKED_INCIDENTS
        counts = Counter(each.at // width for each in history.incidents)
        marks = [((index + 0.5) * width, counted(count, "incident")) for index, count in counts.items()]
    return {
        "type": "scatter",
        "mode": "markers",
        "showlegend": False,
        "x": [scale(at) for at, _ in marks],
        "y": [0] * len(marks),
        "hovertext": [text for _, text in marks],
        "hoverinfo": "text",
        "marker": {"symbol": "line-ns-open", "size": 13, "color": "#D55E00"},
    }


def utilization(runs: Sequence[tuple[Result, History]]) -> Chart:
    scale = _TimeScale.until(max(result.duration for result, _ in runs))
    lines = [
        _line(
            result.policy,
            scale.middles(),
            [held / result.fleet.chips for held in scale.means([*history.held_chips, (result.duration, 0)])],
        )
        for result, history in runs
    ]
    for line, dash in zip(lines, ("solid", "dash", "dot"), strict=False):
        line["line"] = {"dash": dash}  # where policies agree, one line would hide the others
    share = axis("chips held", tickformat=".0%", hoverformat=".1%", range=[0, 1.03])
    caption = "The share of the fleet's chips that pods hold, whether or not they are training."
    if isinstance(runs[0][0].fleet.rented_chip_hours, float):
        caption += " Here the fleet is all that could be rented; the table counts only what was."
    policies = [result.policy for result, _ in runs]
    return chart("Utilization", policies, caption, lines, xaxis=scale.axis(), yaxis=share)


def serving(result: Result, history: History) -> Chart:
    """How the fleet was divided between the services and the jobs."""
    scale = _TimeScale.until(result.duration)
    steps: dict[str, Counter[float]] = {"wanted": Counter(), "bound": Counter()}
    for meter in history.services:
        for before, after in pairwise([(0, 0, 0, 0), *meter.changes]):
            steps["wanted"][after[0]] += (after[1] - before[1]) * meter.spec.shape.chips
            steps["bound"][after[0]] += (after[2] - before[2]) * meter.spec.shape.chips
    wanted, bound = (scale.means(_levels(each.items())) for each in steps.values())
    training = [
        max(0, held - served) for held, served in zip(scale.means(history.held_chips), bound, strict=True)
    ]
    stacked = {"stackgroup": "held", "line": {"width": 0}}
    lines = [
        _line("serving", scale.middles(), bound) | stacked,
        _line("training", scale.middles(), training) | stacked,
        _line("asked for by services", scale.middles(), wanted) | {"line": {"dash": "dot"}},
    ]
    caption = (
        "The chips that services and jobs held. Where the dotted line is above serving, replicas waited."
    )
    chips = axis("chips", range=[0, 1.03 * max(result.fleet.chips, *wanted)], hoverformat=",.0f")
    return chart("Serving and training", [result.policy], caption, lines, xaxis=scale.axis(), yaxis=chips)


def _levels(steps: Iterable[tuple[float, int]]) -> list[tuple[float, int]]:
    """The running total after each change, in time order."""
    ordered = sorted(steps)
    return list(zip((at for at, _ in ordered), accumulate(change for _, change in ordered), strict=True))


def backlog(result: Result, history: History) -> Chart:
    scale = _TimeScale.until(result.duration)
    lines = []
    for name, phases in (
        ("with chips", ("Starting", "Running", "Recovering")),
        ("waiting", ("Queued", "Compiling")),
    ):
        levels = _levels(
            step
            for changes in history.phases.values()
            for (start, phase), (stop, _) in pairwise([*changes, (scale.end, "")])
            if phase in phases
            for step in ((start, 1), (stop, -1))
        )
        lines.append(_line(name, scale.middles(), scale.means(levels)))
    jobs = axis("jobs", rangemode="tozero")
    caption = "All jobs, counted by state."
    return chart("Jobs over time", [result.policy], caption, lines, xaxis=scale.axis(), yaxis=jobs)


def waits(result: Result) -> Chart:
    by_queue: defaultdict[str, list[float]] = defaultdict(list)
    for job in result.jobs:
        if job.wait is not None:
            by_queue[job.queue].append(job.wait)
    scale = _TimeScale.until(max(map(max, by_queue.values()), default=0))
    lines = []
    for queue in sorted(by_queue, key=lambda name: -len(by_queue[name]))[:_WAIT_QUEUES]:
        ordered = sorted(by_queue[queue])
        steps = min(len(ordered), 500)
        shares = [index / steps for index in range(steps + 1)]
        points = ordered if steps == len(ordered) else [percentile(ordered, each) or 0 for each in shares[1:]]
        lines.append({**_line(queue, map(scale, [0, *points]), shares), "line": {"shape": "hv"}})
    return chart(
        "Waits",
        [result.policy],
        "Of each queue's jobs that started, the share that had chips within a given time of submission.",
        lines,
        showlegend=True,
        xaxis=axis(f"wait in {scale.name}", range=[scale(-0.01 * scale.end), scale(1.02 * scale.end)]),
        yaxis=axis("jobs started", tickformat=".0%", range=[0, 1.03]),
    )


def losses(results: Sequence[Result]) -> Chart:
    """Leaves out the lack of chips, which in a busy cluster dwarfs the causes that policies differ in."""
    shares = [tables.unproductive_shares(result) for result in results]
    causes = [
        cause for cause in shares[0] if cause not in _LACK_OF_CHIPS and any(each[cause] for each in shares)
    ]
    bars = [
        {
            "type": "bar",
            "orientation": "h",
            "name": result.policy,
            "y": [tables.CAUSES[cause].replace(" ", "<br>", 1) for cause in causes],
            "x": [each[cause] for cause in causes],
        }
        for result, each in zip(results, shares, strict=True)
    ]
    caption = "Shares of jobs' time since they started. Shorter is better."
    if omitted := [tables.CAUSES[cause] for cause in _LACK_OF_CHIPS if any(each[cause] for each in shares)]:
        caption += f" The table also has {listed(omitted)}, which could hide these."
    return chart(
        "Lost time, by cause",
        [result.policy for result in results],
        caption,
        bars,
        height=110 + len(causes) * (28 + 10 * len(results)),
        showlegend=True,
        xaxis={"tickformat": ".2~%", "hoverformat": ".2%"},
        yaxis={"autorange": "reversed", "type": "category"},
    )


def _line(name: str, x: Iterable[float], y: Iterable[float]) -> Series:
    rounded = [round(value, 5) for value in y]
    return {"type": "scatter", "mode": "lines", "name": label(name), "x": list(x), "y": rounded}
