"""A training program in miniature, with real ranks, steps and checkpoints but no arithmetic.

Ranks keep in step through files, so one that dies or freezes stalls the rest, as in a collective.
It runs until a file named `finish` appears, and writes what it does to `journal`.
"""

import argparse
import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--save-every", type=int, default=0)
parser.add_argument("--without-helper", action="store_true")
parser.add_argument("--on-sigterm", choices=["die", "ignore", "exit-0", "save-slowly"], default="die")
options = parser.parse_args()

ATTEMPT, RANK, WORLD = (int(os.environ[f"SLICEWAY_{name}"]) for name in ("ATTEMPT", "RANK", "WORLD_SIZE"))
STEP_SECONDS = 0.05
SLOW_SAVE_SECONDS = 2.5  # longer than the grace after a fault

if not options.without_helper:
    from sliceway.worker import report_step, should_save


def note(event, **facts):
    with (options.folder / "journal").open("a") as journal:
        journal.write(json.dumps({"event": event, "attempt": ATTEMPT, "rank": RANK, **facts}) + "\n")


def meet_the_others(round):
    def place(rank):
        return options.folder / f"place-{ATTEMPT}-{rank}"

    # A file's length is the count, so that it is never seen half written.
    with place(RANK).open("ab") as file:
        file.truncate(round)
    while not all(place(rank).exists() and place(rank).stat().st_size >= round for rank in range(WORLD)):
        end_if_told()
        time.sleep(0.02)


def end_if_told():
    if (options.folder / "finish").exists():
        sys.exit(0)


def save(step, alone=False):
    folder = Path(os.environ["SLICEWAY_CHECKPOINT_DIR"], f"step_{step}")
    folder.mkdir(parents=True, exist_ok=True)
    note("save", step=step)
    (folder / f"rank-{RANK}").write_text(str(step))
    if alone or len(list(folder.glob("rank-*"))) >= WORLD:
        (folder / "done").touch()


def save_slowly(*_):
    time.sleep(SLOW_SAVE_SECONDS)
    note("farewell")
    if RANK == 0:
        save(done, alone=True)
    sys.exit(0)


handlers = {
    "die": signal.SIG_DFL,
    "ignore": signal.SIG_IGN,
    "exit-0": lambda *_: sys.exit(0),
    "save-slowly": save_slowly,
}
signal.signal(signal.SIGTERM, handlers[options.on_sigterm])

done = resumed = int(os.environ.get("SLICEWAY_RESUME_STEP", 0))
note("start", pid=os.getpid(), host=os.environ["NODE"], world=WORLD, step=resumed)
if resumed and Path(os.environ["SLICEWAY_RESUME_PATH"], "rank-0").read_text() != str(resumed):
    sys.exit(f"the checkpoint of step {resumed} is corrupt")

for step in itertools.count(resumed + 1):
    end_if_told()
    time.sleep(STEP_SECONDS)
    meet_the_others(step - resumed)
    asked = False
    if options.without_helper:
        print(f"completed step: {step}")
    else:
        report_step(step)
        asked = should_save(step)
    done = step
    if RANK == 0:
        note("step", step=step)
    if asked or (options.save_every and step % options.save_every == 0):
        save(step)
