"""The jobs of a run, and how a trace's chip counts become slices that the fleet can serve."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

from msgspec import Struct, structs

from sliceway.api.errors import InputError
from sliceway.scheduler import JobSpec
from sliceway.simulations.scenario.schema import CostsWithMemory, Training
from sliceway.simulations.traces.jobs import JobTrace
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.shape import Carve, Shape

_SHORTEST_AUTO_INTERVAL = 30


class SimulatedJob(Struct, frozen=True):
    """A job of the scenario or of its trace."""

    spec: JobSpec  # its name is unique, and is the job's id in the core
    submit_at: float
    work: float  # seconds at full size
    training: Training | None = None
    traced: bool = False
    running: bool = False  # as in JobEntry

    @property
    def chips(self) -> int:
        return self.spec.shape.chips * self.spec.slices


@dataclass(frozen=True, slots=True)
class TraceSummary:
    """What reading the trace changed. Amounts are chip-seconds."""

    jobs: int
    rounded: int
    skipped: Mapping[str, int]
    columns: Mapping[str, str]
    read: float
    left_out: float
    rounding: float


def expected_saves(jobs: Sequence[SimulatedJob], fleet_chips: int, duration: float, save: float) -> float:
    """Roughly how many saves to storage a run would simulate, if each takes `save` seconds."""
    saves = 0.0
    chip_seconds = 0.0
    for job in jobs:
        interval = job.spec.checkpoint_interval
        if interval is None or job.submit_at >= duration:
            continue
        if interval == "auto":
            # It is 30 s for saves that cost nothing, and grows with their cost.
            interval = _SHORTEST_AUTO_INTERVAL + 100 * math.sqrt(save)
        seconds = min(duration - job.submit_at, job.spec.time_limit or math.inf)
        count = min(job.work / interval, seconds / (interval + save))
        saves += count
        chip_seconds += job.chips * count * (interval + save)
    # Jobs that ask for more chip time than the fleet has cannot all run for so long.
    return saves * min(1, fleet_chips * duration / chip_seconds) if chip_seconds else 0


def servable_shapes(
    accelerator: str, catalogue: Catalogue, domains: Sequence[tuple[Shape, Carve]]
) -> list[Shape]:
    """The one slice that `accelerator` names, or those of its family that some domain can hold."""
    if catalogue.is_family(accelerator):
        legal = catalogue.family(accelerator).shapes
    else:
        legal = (catalogue.shape(accelerator),)
    shapes = [
        shape for shape in legal if any(_serves(domain, carve, shape) for domain, carve in set(domains))
    ]
    if not shapes:
        fleet = ", ".join(dict.fromkeys(domain.name for domain, _ in domains))
        raise InputError(f"the fleet ({fleet}) has no domain that serves {accelerator}")
    return shapes


def _serves(domain: Shape, carve: Carve, shape: Shape) -> bool:
    if shape.family != domain.family:
        return False
    if carve is Carve.WHOLE:
        return shape == domain
    # Nodes without accelerators all make one domain.
    fits = shape.chips <= domain.chips or shape.family == "cpu"
    return fits and shape.chips_per_host <= domain.chips_per_host


def with_room_to_finish(trace: JobTrace, shared: JobSpec, costs: CostsWithMemory) -> tuple[JobTrace, int]:
    """Raises each recorded time limit that would end its job though nothing went wrong, and counts them.

    A recorded duration is what happened: real schedulers let a job run a little past its limit.
    """
    start_up = costs.pod_start + costs.worker_start + costs.compile
    saving = 0.0  # at most, for each second of work
    if shared.checkpoint_interval is not None or shared.memory:
        interval = shared.checkpoint_interval
        saving = costs.checkpoint / (
            interval if isinstance(interval, int | float) else _SHORTEST_AUTO_INTERVAL
        )
    if shared.memory:
        saving += max(costs.memory_save, costs.memory_stall) / (costs.step or 1)
    jobs = []
    for row in trace.jobs:
        needed = start_up + row.work * (1 + saving)
        is_short = row.time_limit is not None and row.time_limit <= needed
        jobs.append(structs.replace(row, time_limit=needed + 1) if is_short else row)
    return replace(trace, jobs=jobs), sum(new is not old for new, old in zip(jobs, trace.jobs, strict=True))


def jobs_from_trace(
    trace: JobTrace, shapes: Sequence[Shape], shared: JobSpec, queues: Mapping[str, str], taken: set[str]
) -> tuple[list[SimulatedJob], TraceSummary]:
    """`queues` has the scenario's queues by their names in lower case; `taken`, its jobs' names."""
    sizes = {chips: _slices_for(chips, shapes) for chips in {row.chips for row in trace.jobs}}
    # As `dataclasses.replace`, which would read every field again for each row.
    spec_with = partial(JobSpec, **{each.name: getattr(shared, each.name) for each in fields(shared)})
    jobs = []
    for number, row in enumerate(trace.jobs, start=1):
        name = row.name
        while name in taken:
            name = f"{name}-{number}"
        taken.add(name)
        shape, slices = sizes[row.chips]
        spec = spec_with(
            name=name,
            shape=shape,
            slices=slices,
            queue=queues.get((row.queue or "").lower(), shared.queue),
            priority=row.priority or 0,
            time_limit=row.time_limit or shared.time_limit,
        )
        jobs.append(SimulatedJob(spec, row.submit_at, row.work, traced=True))
    extra = [(job.chips - row.chips, row.work) for job, row in zip(jobs, trace.jobs, strict=True)]
    return jobs, TraceSummary(
        jobs=len(jobs),
        rounded=sum(chips > 0 for chips, _ in extra),
        skipped=dict(trace.skipped),
        columns=trace.columns,
        read=math.fsum(row.chips * row.work for row in trace.jobs) + trace.skipped_chip_seconds,
        left_out=trace.skipped_chip_seconds,
        rounding=math.fsum(chips * work for chips, work in extra),
    )


def _slices_for(chips: float, shapes: Sequence[Shape]) -> tuple[Shape, int]:
    """The fewest equal slices that hold this many chips, each as small as it can be."""
    slices = math.ceil(chips / shapes[-1].chips)
    return next(shape for shape in shapes if shape.chips * slices >= chips), slices
