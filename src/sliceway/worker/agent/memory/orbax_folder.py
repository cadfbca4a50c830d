"""SLICEWAY_MEMORY_DIR: the folder for Orbax's local checkpoint managers, which find their own steps."""

import shutil
from collections.abc import Mapping
from pathlib import Path

# GKE writes this file for MaxText, which waits for it: the process id, then the coordinator's address.
_INIT_INFO = "jax-init-info.txt"
_MOST_FRUITLESS_ATTEMPTS = 2


class OrbaxFolder:
    def __init__(self, memory_folder: str) -> None:
        self.path = Path(memory_folder, "orbax")
        self._attempt = 0
        self._place: tuple[int, int] | None = None  # the last attempt's rank and number of workers
        self._entries: set[Path] = set()  # what the folder held when the last attempt began
        self._fruitless_attempts = 0  # how many in a row have saved nothing here

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        # A standby on a spare parks when it opens the file. Without one, MaxText would give up waiting.
        (self.path / _INIT_INFO).touch()

    def prepare(self, attempt: int, env: Mapping[str, str]) -> None:
        """Removes steps that this attempt must not restore, and writes its `jax-init-info.txt`. It blocks."""
        rank = int(env.get("SLICEWAY_RANK", 0))
        place = (rank, int(env.get("SLICEWAY_WORLD_SIZE", 1)))
        self._fruitless_attempts = self._fruitless_attempts + 1 if self._list() == self._entries else 0
        is_stale = (
            # The emergency manager assumes that this rank saved the step, in a gang of this size.
            place != self._place
            # This worker sat out an attempt, so the gang may have abandoned the history that it holds.
            or attempt != self._attempt + 1
            # A damaged step would otherwise fail every restart, until the job has none left.
            or self._fruitless_attempts >= _MOST_FRUITLESS_ATTEMPTS
        )
        if is_stale and self.path.exists():
            shutil.rmtree(self.path)
        self._attempt = attempt
        self._place = place
        self.path.mkdir(exist_ok=True)
        # Written in place, which works also when the volume is full.
        (self.path / _INIT_INFO).write_text(f"{rank}\n{env.get('JAX_COORDINATOR_ADDRESS', '')}\n")
        self._entries = self._list()

    def _list(self) -> set[Path]:
        """Two levels deep, because a program may keep its steps in a folder of its own."""
        return {*self.path.glob("*"), *self.path.glob("*/*")}
