"""What happened when. It is kept only on request, for the report's charts and for tests."""

from collections import defaultdict
from dataclasses import dataclass, field

from sliceway.scheduler.model.job import Job
from sliceway.scheduler.model.ledger import Activity
from sliceway.scheduler.model.stages import Phase


@dataclass(frozen=True, slots=True)
class Placed:
    at: float
    job: str
    slices: tuple[tuple[str, ...], ...]  # each one's hosts, in rank order


@dataclass(frozen=True, slots=True)
class Evicted:
    at: float
    job: str
    preemptor: str


@dataclass(frozen=True, slots=True)
class Incident:
    at: float
    kind: str  # fault, notice, crash or hang
    host: str


@dataclass(slots=True)
class History:
    decisions: list[Placed | Evicted] = field(default_factory=list)  # in the core's order
    incidents: list[Incident] = field(default_factory=list)
    phases: defaultdict[str, list[tuple[float, str]]] = field(default_factory=lambda: defaultdict(list))
    held_chips: list[tuple[float, int]] = field(default_factory=list)

    def note_phase(self, job: Job, now: float) -> None:
        """A job counts as Running only once it trains, so that a restart shows at its whole length."""
        phase = job.phase
        if phase is Phase.RUNNING and job.ledger.activity not in (Activity.PRODUCTIVE, Activity.SAVING):
            is_first = job.attempt == 1 and job.ledger.activity is not Activity.LOST
            phase = Phase.STARTING if is_first else Phase.RECOVERING
        changes = self.phases[job.id]
        if not changes or changes[-1][1] != phase:
            changes.append((now, phase.value))

    def note_held(self, chips: int, now: float) -> None:
        if not self.held_chips or self.held_chips[-1][1] != chips:
            self.held_chips.append((now, chips))
