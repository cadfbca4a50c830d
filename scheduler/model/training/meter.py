"""The chips that a job has held, added up over time. `sliceway usage` reports these sums."""

from dataclasses import dataclass


@dataclass(slots=True)
class Meter:
    """It runs from a gang's first pod until the job gives its slices up. Spares count too."""

    chips: int = 0  # held from `since` on
    since: float = 0
    chip_seconds: float = 0  # up to `since`
    # Of the last time that it ran. An edit of a job that holds nothing does not move what it used before.
    last_chips: int = 0
    last_queue: str = ""

    def set(self, chips: int, queue: str, now: float) -> None:
        if not (chips or self.chips):
            return
        if now > self.since or not self.last_chips:
            self.last_chips = self.chips or chips
        self.chip_seconds = self.total(now)
        self.chips = chips
        self.since = now
        self.last_queue = queue

    def total(self, now: float) -> float:
        return self.chip_seconds + self.chips * max(0, now - self.since)
