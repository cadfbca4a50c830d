"""What the JAX and PyTorch trainers for in-memory checkpoints share: a journal, a gate and plain storage.

Their folder has:

    journal     one JSON line for each event of each process
    limit       written by the test: processes wait after this step, or exit there if it is followed by "exit"
    storage/    a checkpoint every hundred steps, as `step_N/`, committed by a file `done`
"""

import hashlib
import json
import os
import pickle
import sys
import time
from pathlib import Path

STORAGE_EVERY = 100
# A later step's collective proves that every process has written its part.
COMMIT_LAG = 10
STEP_SECONDS = 0.01  # so that a fault lands while the gang runs, without its using a whole core


class Batches:
    """An iterator whose position cannot be derived from the step or from another process."""

    def __init__(self, process):
        self._position = f"process {process}".encode()

    def next_seed(self):
        self._position = hashlib.sha256(self._position).digest()
        return int.from_bytes(self._position[:4], "big")

    def get_state(self):
        return self._position

    def set_state(self, position):
        self._position = position


class Run:
    def __init__(self, process):
        self._folder = Path(sys.argv[1])
        self._process = process
        self._source = "Memory"
        self._journal = os.open(self._folder / "journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def load(self):
        """This process's part of the checkpoint in storage, and its step; or 0 and None."""
        self._source = "Storage"
        self._note("storage")
        step = int(os.environ.get("SLICEWAY_RESUME_STEP", 0))
        return step, pickle.loads(self._part(step).read_bytes()) if step else None

    def steps(self, first, content):
        """Yields the steps after `first`. `content` is the bytes of the state that it starts from."""
        memory = str(Path(os.environ["SLICEWAY_MEMORY_DIR"]).parent)
        where = {"pid": os.getpid(), "node": os.environ.get("NODE"), "memory": memory}
        self._note("start", step=first, source=self._source, digest=_digest(content), **where)
        step = first
        while True:
            limit, *then = (self._folder / "limit").read_text().split()
            if step >= int(limit) and then:
                return
            time.sleep(STEP_SECONDS)
            if step < int(limit):
                step += 1
                yield step

    def finished(self, step, content):
        self._note("step", step=step, digest=_digest(content))

    def save_if_due(self, step, part):
        if step % STORAGE_EVERY == 0:
            self._part(step).parent.mkdir(parents=True, exist_ok=True)
            self._part(step).write_bytes(pickle.dumps(part()))
        elif step % STORAGE_EVERY == COMMIT_LAG and step > STORAGE_EVERY and self._process == 0:
            self._part(step - COMMIT_LAG).with_name("done").touch()

    def _part(self, step):
        return self._folder / "storage" / f"step_{step}" / str(self._process)

    def _note(self, event, **facts):
        attempt = int(os.environ["SLICEWAY_ATTEMPT"])
        line = json.dumps({"event": event, "attempt": attempt, "process": self._process, **facts})
        os.write(self._journal, f"{line}\n".encode())


def _digest(content):
    return hashlib.sha256(content).hexdigest()[:24]
