"""trainer.py's miniature training program, with its state in NumPy arrays and checkpoints in memory.

Files in its folder change what it does: `odd-RANK` corrupts that rank's state, `hold` keeps it from resuming,
and `crash` makes it fail just after it has resumed from memory.
"""

import itertools
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from sliceway.worker import resume, save_in_memory, should_save

FOLDER = Path(sys.argv[1])
ATTEMPT, RANK, WORLD = (int(os.environ[f"SLICEWAY_{name}"]) for name in ("ATTEMPT", "RANK", "WORLD_SIZE"))
STEP_SECONDS = 0.05
STORAGE_STEP = 2  # its one save to storage that nobody asks for


class Cursor:
    def __init__(self):
        self.position = None

    def state_dict(self):
        return self.position

    def load_state_dict(self, position):
        self.position = position


def note(event, **facts):
    with (FOLDER / "journal").open("a") as journal:
        journal.write(json.dumps({"event": event, "attempt": ATTEMPT, "rank": RANK, **facts}) + "\n")


def meet_the_others(count):
    places = [FOLDER / f"place-{ATTEMPT}-{rank}" for rank in range(WORLD)]
    with places[RANK].open("ab") as file:
        file.truncate(count)
    while not all(place.exists() and place.stat().st_size >= count for place in places):
        time.sleep(0.02)


def state_at(step):
    return {"weights": np.full(50_000, step)}  # 400 kB


def from_storage():
    step = int(os.environ.get("SLICEWAY_RESUME_STEP", 0))
    note("storage", step=step)
    return step, state_at(step)


while (FOLDER / "hold").exists():
    time.sleep(0.02)
cursor = Cursor()
first, state = resume(state_at(0), otherwise=from_storage, local=cursor)
is_right = bool((state["weights"] == first).all())
note("start", pid=os.getpid(), host=os.environ["NODE"], step=first, right=is_right, cursor=cursor.position)
if (FOLDER / "crash").exists() and cursor.position:
    sys.exit("this state makes the program fail")

for step in itertools.count(first + 1):
    time.sleep(STEP_SECONDS)
    meet_the_others(step - first)
    state["weights"] += 1
    if (FOLDER / f"odd-{RANK}").exists():
        state["weights"][0] = -1
    cursor.position = [RANK, step]
    if RANK == 0:
        note("step", step=step)
    save_in_memory(step, state, local=cursor)
    is_due = should_save(step) or step == STORAGE_STEP
    if is_due and RANK == 0 and (storage := os.environ.get("SLICEWAY_CHECKPOINT_DIR")):
        Path(storage, f"step_{step}").mkdir(exist_ok=True)
        Path(storage, f"step_{step}", "done").touch()
