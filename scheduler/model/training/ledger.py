"""Where a job's time went. Every second since submission is in exactly one activity."""

from dataclasses import dataclass, field
from enum import StrEnum


class Activity(StrEnum):
    """What a job spends its time on."""

    PRODUCTIVE = "productive"
    QUEUED = "queued"
    COMPILING = "compiling"
    STARTING = "starting"
    RESTORING = "restoring"
    SAVING = "saving"
    LOST = "lost"
    SUSPENDED = "suspended"


_NO_TIME: dict[Activity, float] = dict.fromkeys(Activity, 0)


@dataclass(slots=True)
class Ledger:
    """A job's seconds by activity.

    Productive time is provisional until a save to storage covers it. A stop moves what no save covers to
    lost. What only memory covers is lost later, if an attempt has to resume from something older.
    """

    since: float
    activity: Activity | None = Activity.QUEUED  # None once the job has ended
    seconds: dict[Activity, float] = field(default_factory=dict)
    speed: float = 1  # the gang's size over the full size
    unsaved: float = 0  # productive seconds since the last save of either kind
    work: float = 0  # productive seconds, at full size
    in_memory: float = 0  # productive seconds that memory covers and storage does not
    work_in_memory: float = 0  # the same, at full size
    chips: int = 0  # of the gang, in its latest attempt
    chip_seconds: float = 0  # productive seconds, each times the chips that it took

    def switch(self, activity: Activity | None, now: float) -> None:
        """Close the time in the current activity, and begin another."""
        elapsed = now - self.since
        if elapsed <= 0:
            self.activity = activity
            return
        if self.activity is not None:
            self.seconds[self.activity] = self.seconds.get(self.activity, 0) + elapsed
            if self.activity is Activity.PRODUCTIVE:
                self.unsaved += elapsed
                self.work += elapsed * self.speed
                self.chip_seconds += elapsed * self.chips
        self.activity = activity
        self.since = now

    def keep(self, now: float, lag: float = 0) -> None:
        """All but the last `lag` productive seconds are safe in storage."""
        self.switch(self.activity, now)
        if self.in_memory:
            self.in_memory = min(self.in_memory, max(0, lag - self.unsaved))
            self.work_in_memory = min(self.work_in_memory, self.in_memory * self.speed)
        self.unsaved = min(self.unsaved, lag)

    def keep_in_memory(self, now: float, lag: float) -> None:
        """All but the last `lag` productive seconds are covered by an in-memory checkpoint."""
        self.switch(self.activity, now)
        covered = max(0, self.unsaved - lag)
        self.unsaved -= covered
        self.in_memory += covered
        self.work_in_memory += covered * self.speed

    def reclassify(self, seconds: float, activity: Activity, now: float) -> float:
        """Move up to this much provisional time to another activity, newest first. Returns how much."""
        self.switch(self.activity, now)
        seconds = min(seconds, self.unsaved + self.in_memory)
        if not seconds > 0:
            return 0
        if seconds > self.unsaved:
            self.in_memory = max(0, self.in_memory - (seconds - self.unsaved))
            self.work_in_memory = max(0, self.work_in_memory - (seconds - self.unsaved) * self.speed)
            self.unsaved = 0
        else:
            self.unsaved -= seconds
        self.work = max(0, self.work - seconds * self.speed)
        self.transfer(seconds, Activity.PRODUCTIVE, activity)
        return seconds

    def transfer(self, seconds: float, source: Activity, target: Activity) -> None:
        """Move up to this much closed time from one activity to another."""
        seconds = min(seconds, self.seconds.get(source, 0))
        if seconds > 0:
            self.seconds[source] -= seconds
            self.seconds[target] = self.seconds.get(target, 0) + seconds
            if source is Activity.PRODUCTIVE:
                self.chip_seconds = max(0, self.chip_seconds - seconds * self.chips)
            if target is Activity.PRODUCTIVE:
                self.chip_seconds += seconds * self.chips

    def lose_unsaved(self, now: float) -> float:
        """Book as lost the time that no save covers, and return it."""
        self.switch(self.activity, now)
        return self.reclassify(self.unsaved, Activity.LOST, now)

    def lose_memory(self, share: float, now: float) -> float:
        """Book as lost this share of the time that only memory covers, and return it."""
        self.switch(self.activity, now)
        seconds = share * self.in_memory
        work = share * self.work_in_memory
        self.in_memory -= seconds
        self.work_in_memory -= work
        self.work = max(0, self.work - work)
        self.transfer(seconds, Activity.PRODUCTIVE, Activity.LOST)
        return seconds

    def regain(self, seconds: float) -> float:
        """Time that was booked as lost turns out to be covered by memory. Returns how much was moved."""
        seconds = min(seconds, self.seconds.get(Activity.LOST, 0))
        self.transfer(seconds, Activity.LOST, Activity.PRODUCTIVE)
        self.in_memory += seconds
        self.work_in_memory += seconds * self.speed
        self.work += seconds * self.speed
        return seconds

    def uncovered(self, now: float) -> float:
        """The productive seconds that no save covers."""
        return self.unsaved + self._open(Activity.PRODUCTIVE, now)

    def at_risk(self, now: float) -> float:
        """The productive seconds that would be lost if the job gave up its pods."""
        return self.uncovered(now) + self.in_memory

    def kept_work(self, now: float) -> float:
        """Seconds of work at full size, counting what has not been lost so far."""
        return self.work + self._open(Activity.PRODUCTIVE, now) * self.speed

    def goodput(self, started_at: float, now: float) -> float:
        return self.kept_work(now) / (now - started_at) if now > started_at else 0

    def kept_chip_seconds(self, now: float) -> float:
        return self.chip_seconds + self._open(Activity.PRODUCTIVE, now) * self.chips

    def totals(self, now: float) -> dict[Activity, float]:
        """The seconds in every activity, up to now."""
        totals = _NO_TIME | self.seconds
        if self.activity is not None:
            totals[self.activity] += max(0, now - self.since)
        return totals

    def _open(self, activity: Activity, now: float) -> float:
        return max(0, now - self.since) if self.activity is activity else 0
