"""The share of a step that this rank spends on its own work, and not waiting for the others.

Collectives make every rank's step equally long, so the step time cannot show which one is slow. But the
slow rank waits least. A thread looks some twenty times a second at the line that the training thread is
running. It counts as waiting if that is inside JAX, torch.distributed or a backward pass, or if it calls
something that waits for a device. So this sees a slow host (its data loading, its CPUs, its Python), and
not a slow chip inside a compiled step.
"""

from __future__ import annotations

import dis
import functools
import gc
import os
import random
import sys
import threading
import time
from types import CodeType, FrameType

_SAMPLE_SECONDS = 0.05
_FEWEST_SAMPLES = 40
_SMOOTHING = 0.5
_FRAMEWORKS = ("jax", "torch.distributed")
_WAITING_MODULES = ("jax.", "torch.distributed.", "torch.autograd.", "torch.cuda.", "torch.nn.parallel.")
# These have no Python frame of their own, so they are known by name on the calling line.
_WAITING_METHODS = frozenset({"block_until_ready", "cpu", "item", "synchronize", "tolist", "wait"})
# In these versions a garbage collection inside sys._current_frames() can deadlock the process.
_COLLECTING_IS_UNSAFE = sys.version_info < (3, 11, 9)


def is_worth_measuring() -> bool:
    """Only a gang has stragglers, and only these frameworks show when it waits."""
    in_gang = os.environ.get("SLICEWAY_WORLD_SIZE", "1") != "1"
    return in_gang and any(name in sys.modules for name in _FRAMEWORKS)


class OwnShare:
    """Samples the thread that creates it, for as long as that thread lives."""

    def __init__(self) -> None:
        self.share: float | None = None  # from 0 to 1, once there have been enough samples
        self._thread = threading.get_ident()
        self._samples: list[bool] = []  # for each since the last step: whether it was own work
        self._own = 0
        self._total = 0
        threading.Thread(target=self._sample, name="sliceway-own-time", daemon=True).start()

    def end_step(self, is_typical: bool) -> None:
        """Counts the samples of the step that has ended, unless it included a save."""
        samples = self._samples
        self._samples = []
        if not is_typical:
            return
        self._own += sum(samples)
        self._total += len(samples)
        if self._total >= _FEWEST_SAMPLES:
            share = self._own / self._total
            self.share = share if self.share is None else self.share + _SMOOTHING * (share - self.share)
            self._own = self._total = 0

    def _sample(self) -> None:
        dice = random.Random()  # irregular, so that it does not fall into step with the training loop
        while True:
            time.sleep(_SAMPLE_SECONDS * dice.uniform(0.5, 1.5))
            frame = _innermost_frame(self._thread)
            if frame is None:
                return
            module = f"{frame.f_globals.get('__name__')}."
            if not module.startswith("sliceway.worker.") and len(self._samples) < 100_000:
                waits = module.startswith(_WAITING_MODULES) or _is_calling_native_wait(frame)
                self._samples.append(not waits)
            del frame  # it would keep the program's arrays alive


def _innermost_frame(thread: int) -> FrameType | None:
    must_pause = _COLLECTING_IS_UNSAFE and gc.isenabled()
    if must_pause:
        gc.disable()
    try:
        return sys._current_frames().get(thread)
    finally:
        if must_pause:
            gc.enable()


def _is_calling_native_wait(frame: FrameType) -> bool:
    """A jitted function is recognised only as a global: reading a frame's locals would keep them alive."""
    methods, global_names = _names_on_line(frame.f_code, frame.f_lineno)
    is_jitted = (type(frame.f_globals.get(name)).__name__ == "PjitFunction" for name in global_names)
    return not _WAITING_METHODS.isdisjoint(methods) or any(is_jitted)


@functools.lru_cache(maxsize=4096)
def _names_on_line(code: CodeType, line: int) -> tuple[frozenset[str], frozenset[str]]:
    """The attributes, and the globals, that this line of the code loads."""
    spans = [range(start, end) for start, end, number in code.co_lines() if number == line]
    loads = [each for each in dis.get_instructions(code) if any(each.offset in span for span in spans)]
    methods = frozenset(each.argval for each in loads if each.opname in ("LOAD_METHOD", "LOAD_ATTR"))
    global_names = frozenset(each.argval for each in loads if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return methods, global_names
