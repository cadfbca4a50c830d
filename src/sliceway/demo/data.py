"""Training text: the source of Python's own library, one character per token."""

import sysconfig
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

VOCABULARY = 128
MODULES = ("argparse", "calendar", "configparser", "difflib", "inspect", "pickle", "subprocess", "tarfile")


def load_text() -> NDArray[np.uint8]:
    library = Path(sysconfig.get_path("stdlib"))
    source = b"".join((library / f"{module}.py").read_bytes() for module in MODULES)
    text = np.frombuffer(source, np.uint8)
    return text[text < VOCABULARY]


def batch_for_step(text: NDArray[np.uint8], step: int, shape: tuple[int, int]) -> NDArray[np.int32]:
    """Passages that depend on the step alone, so that a resumed run sees what an unbroken one would."""
    passages, length = shape
    starts = np.random.default_rng(step).integers(len(text) - length, size=(passages, 1))
    return np.asarray(text[starts + np.arange(length)], np.int32)
