"""What is known of a job's program: its compiled sizes and its progress."""

from dataclasses import dataclass


@dataclass(slots=True)
class Compilation:
    """Compiling ahead of time, largest gang first. `lifecycle/pending.py` keeps it."""

    size: int | None = None  # the number of slices that is being compiled for now
    down_to: int | None = None  # every size from this one up has been compiled, or tried
    error: str = ""

    def finish(self, error: str) -> None:
        """After an error the workers compile this size, and the smaller ones, for themselves."""
        assert self.size is not None
        self.down_to = self.size + 1 if error else self.size
        self.size = None
        self.error = error


@dataclass(frozen=True, slots=True)
class Straggler:
    """A host whose own part of a step takes `ratio` times as long as its peers'."""

    host: str
    rank: int
    ratio: float


@dataclass(slots=True)
class Progress:
    """What the workers last reported. `lifecycle/progress.py` keeps it."""

    visible: bool = False  # whether the program reports its steps
    step: int | None = None
    can_save: bool = False  # whether it would answer a request to save
    stragglers: tuple[Straggler, ...] = ()
