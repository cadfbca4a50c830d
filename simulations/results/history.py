"""What happened when. It is kept only on request, for the report's charts and for tests."""

from collections import defaultdict
from dataclasses import dataclass, field

from sliceway.scheduler import JobSummary, Phase, ResumeSource
from sliceway.simulations.results.services import ServiceMeter


@dataclass(frozen=True, slots=True)
class Placed:
    """Pods were launched on these slices."""

    at: float
    job: str
    slices: tuple[tuple[str, ...], ...]  # each one's hosts, in rank order


@dataclass(frozen=True, slots=True)
class Evicted:
    at: float
    job: str
    preemptor: str


@dataclass(frozen=True, slots=True)
class Started:
    """An attempt began."""

    at: float
    job: str
    slices: int
    resumed_from: ResumeSource | None


@dataclass(frozen=True, slots=True)
class Incident:
    """Something went wrong on a host."""

    at: float
    kind: str  # fault, notice, crash or hang
    host: str


@dataclass(slots=True)
class History:
    """A run's decisions, attempts, faults and changes of phase, each in time order."""

    decisions: list[Placed | Evicted] = field(default_factory=list)  # in the core's order
    attempts: list[Started] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    phases: defaultdict[str, list[tuple[float, str]]] = field(default_factory=lambda: defaultdict(list))
    held_chips: list[tuple[float, int]] = field(default_factory=list)
    services: list[ServiceMeter] = field(default_factory=list)

    def note_phase(self, job: JobSummary, now: float) -> None:
        """A job counts as Running only once it trains, so that a restart shows at its whole length."""
        phase = job.phase
        if phase is Phase.RUNNING and not job.progressed:
            phase = Phase.STARTING if job.attempt == 1 else Phase.RECOVERING
        changes = self.phases[job.id]
        if not changes or changes[-1][1] != phase:
            changes.append((now, phase.value))

    def note_held(self, chips: int, now: float) -> None:
        if not self.held_chips or self.held_chips[-1][1] != chips:
            self.held_chips.append((now, chips))
