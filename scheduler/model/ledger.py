"""Where a job's time went. Every second since submission is in exactly one activity."""

from dataclasses import dataclass, field
from enum import StrEnum


class Activity(StrEnum):
    PRODUCTIVE = "productive"
    QUEUED = "queued"
    COMPILING = "compiling"
    STARTING = "starting"
    RESTORING = "restoring"
    SAVING = "saving"
    LOST = "lost"
    SUSPENDED = "suspended"


@dataclass(slots=True)
class Ledger:
    """Productive time is provisional until a save covers it; a stop moves the rest to lost."""

    since: float
    activity: Activity | None = Activity.QUEUED  # None once the job has ended
    seconds: dict[Activity, float] = field(default_factory=dict)
    speed: float = 1  # the gang's size over the full size
    unsaved: float = 0  # productive seconds since the last save
    work: float = 0  # productive seconds, at full size

    def switch(self, activity: Activity | None, now: float) -> None:
        elapsed = now - self.since
        if self.activity is not None and elapsed > 0:
            self.seconds[self.activity] = self.seconds.get(self.activity, 0) + elapsed
            if self.activity is Activity.PRODUCTIVE:
                self.unsaved += elapsed
                self.work += elapsed * self.speed
        self.activity, self.since = activity, max(now, self.since)

    def keep(self, now: float, lag: float = 0) -> None:
        """All but the last `lag` productive seconds are safe."""
        self.switch(self.activity, now)
        self.unsaved = min(self.unsaved, lag)

    def reclassify(self, seconds: float, activity: Activity, now: float) -> float:
        """Move up to this much unsaved time to another activity, and return how much was moved."""
        self.switch(self.activity, now)
        seconds = min(seconds, self.unsaved)
        if seconds > 0:
            self.seconds[Activity.PRODUCTIVE] = max(0, self.seconds[Activity.PRODUCTIVE] - seconds)
            self.seconds[activity] = self.seconds.get(activity, 0) + seconds
            self.unsaved -= seconds
            self.work = max(0, self.work - seconds * self.speed)
        return seconds

    def transfer(self, seconds: float, source: Activity, target: Activity) -> None:
        """Move up to this much closed time between two activities, neither of them productive."""
        seconds = min(seconds, self.seconds.get(source, 0))
        if seconds > 0:
            self.seconds[source] -= seconds
            self.seconds[target] = self.seconds.get(target, 0) + seconds

    def lose_unsaved(self, now: float) -> float:
        return self.reclassify(self.at_risk(now), Activity.LOST, now)

    def at_risk(self, now: float) -> float:
        """The productive seconds that a stop would lose."""
        return self.unsaved + self._open(Activity.PRODUCTIVE, now)

    def kept_work(self, now: float) -> float:
        """Seconds of work at full size, counting what has not been lost so far."""
        return self.work + self._open(Activity.PRODUCTIVE, now) * self.speed

    def totals(self, now: float) -> dict[Activity, float]:
        return {each: self.seconds.get(each, 0) + self._open(each, now) for each in Activity}

    def _open(self, activity: Activity, now: float) -> float:
        return max(0, now - self.since) if self.activity is activity else 0
