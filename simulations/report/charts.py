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
from sliceway.words import counted

_BINS = 300
_TIMELINE_JOBS = 40
_SPANS_PER_JOB = 1500
_MARKED_INCIDENTS = 1000
_WAIT_QUEUES = 8

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_PALETTE = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#000000"]
_PHASE_COLOURS = {
    "Running": "#009E73",
    "Queued": "#C9CED6",
    "Compiling": "#CC79A7",
    "Starting": "#56B4E9",
    "Recovering": "#E69F00",
    "Suspended": "#666666",
}

Series = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    caption: str
    figure: dict[str, Any]


def chart(title: str, caption: str, data: list[Series], height: int = 280, **layout: Any) -> Chart:
    for name in ("xaxis", "yaxis"):
        plain = {"automargin": True, "gridcolor": "#EEF0F3", "zeroline": False, "ticklabelstandoff": 6}
        layout[name] = {**plain, **layout.get(name, {})}
    common = {
        "height": height,
        "colorway": _PALETTE,
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "margin": {"t": 36, "r": 24, "b": 48, "l": 72},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    }
    return Chart(title, caption, {"data": data, "layout": {**common, **layout}})


def label(text: str) -> str:
    """Shortens and escapes a name, since Plotly reads its labels as HTML."""
    return html.escape(text if len(text) <= 40 else text[:39] + "\u2026", quote=False)


def axis(title: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **settings}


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
    names = ["faults" if history.incidents else "", *(label(job.name) for job in jobs)]
    return chart(
        "Timeline",
        f"{shown}, and {counted(len(history.incidents), 'fault')}. Drag to zoom in on a recovery.",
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
        marks = [(each.at, f"{each.kind} on {label(each.host)}") for each in history.incidents]
    else:
        width = scale.end / _MARKED_INCIDENTS
        counts = Counter(each.at // width for each in history.incidents)
        marks = [((index + 0.5) * width, counted(count, "fault")) for index, count in counts.items()]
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
    share = axis("chips held", tickformat=".0%", hoverformat=".1%", range=[0, 1.03])
    caption = "The share of the fleet's chips that jobs' pods hold, whether or not they are training."
    return chart("Utilization", caption, lines, xaxis=scale.axis(), yaxis=share)


def backlog(result: Result, history: History) -> Chart:
    scale = _TimeScale.until(result.duration)
    lines = []
    for name, phases in (
        ("with chips", ("Starting", "Running", "Recovering")),
        ("waiting", ("Queued", "Compiling")),
    ):
        steps = sorted(
            step
            for changes in history.phases.values()
            for (start, phase), (stop, _) in pairwise([*changes, (scale.end, "")])
            if phase in phases
            for step in ((start, 1), (stop, -1))
        )
        levels = list(zip((at for at, _ in steps), accumulate(change for _, change in steps), strict=True))
        lines.append(_line(name, scale.middles(), scale.means(levels)))
    jobs = axis("jobs", rangemode="tozero")
    return chart("Jobs over time", "All jobs, counted by state.", lines, xaxis=scale.axis(), yaxis=jobs)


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
        "Of each queue's jobs that started, the share that had chips within a given time of submission.",
        lines,
        showlegend=True,
        xaxis=axis(f"wait in {scale.name}", range=[scale(-0.01 * scale.end), scale(1.02 * scale.end)]),
        yaxis=axis("jobs started", tickformat=".0%", range=[0, 1.03]),
    )


def losses(results: Sequence[Result]) -> Chart:
    shares = [tables.unproductive_shares(result) for result in results]
    bars = [
        {
            "type": "bar",
            "orientation": "h",
            "name": cause,
            "y": [result.policy for result in results],
            "x": [each[cause] for each in shares],
            "marker": {"color": colour},
        }
        for cause, colour in zip(shares[0], _PALETTE, strict=False)
        if any(each[cause] for each in shares)
    ]
    return chart(
        "Where the lost time went",
        "What goodput falls short of 100% by. \u201cLost\u201d is work done since the last save, "
        "and \u201cshrunk\u201d is the slowdown of running on fewer slices.",
        bars,
        height=140 + 44 * len(results),
        barmode="stack",
        showlegend=True,
        xaxis=axis("share of jobs' time since they started", tickformat=".1%", hoverformat=".2%"),
        yaxis={"autorange": "reversed", "type": "category"},
    )


def _line(name: str, x: Iterable[float], y: Iterable[float]) -> Series:
    rounded = [round(value, 5) for value in y]
    return {"type": "scatter", "mode": "lines", "name": label(name), "x": list(x), "y": rounded}
