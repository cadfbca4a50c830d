"""Tracing is skipped on equal fingerprints, so whatever changes the program must change the fingerprint."""

import importlib.util
import json
import sys

import pytest

from tests.support.jax_gang import run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the jax extra"),
]

PROGRAM = """
import argparse, dataclasses, functools, json, os, sys, time
import jax, jax.numpy as jnp, numpy as np, optax
import settings
from sliceway.worker.helper.jax.fingerprint import Unknowable, fingerprint

N = settings.rate = int(sys.argv[1])
options = argparse.Namespace(rate=N)
@dataclasses.dataclass
class Model:
    width: int = 1
    @property
    def rate(self):
        return N
def closure(rate):
    return lambda x: x * rate
def scaled(x, configuration):
    return x * configuration.rate
def recursive(x, depth=2):
    return recursive(x, depth - 1) if depth else x * N
model, table, optimizer = Model(), np.arange(4) * N, optax.adam(optax.linear_schedule(1.0, 0.0, N))
inner, steady = jax.jit(closure(N)), optax.adam(0.1)
functions = {
    "closure": closure(N),
    "default": lambda x, rate=N: x * rate,
    "global, through recursion": recursive,
    "global, in a comprehension": lambda x: [x * N for _ in "a"],
    "object": lambda x: x * options.rate,
    "property": lambda x: x * model.rate,
    "module": lambda x: x * settings.rate,
    "module passed on": lambda x: scaled(x, settings),
    "attribute by name": lambda x: x * getattr(settings, "rate"),
    "global by name": lambda x: x * globals()["N"],
    "array": lambda x: x * table,
    "partial": functools.partial(jnp.multiply, N),
    "optimizer": lambda x: optimizer.update(x, optimizer.init(x)),
    "inner jit": lambda x: inner(x),
    "steady": lambda x: steady.update(jnp.sin(x) * np.sqrt(2), steady.init(x)) if "a" in {"a", "b"} else x,
    "environment": lambda x: x * int(os.environ["SLICEWAY_ATTEMPT"]),
    "clock": lambda x: x * time.time(),
    "random": lambda x: x * np.random.rand(),
}
jitted = {name: jax.jit(function) for name, function in functions.items()}
jitted["donation"] = jax.jit(lambda x, y: x + y, donate_argnums=N - 1)
def describe(function):
    try:
        return fingerprint(function)
    except Unknowable:
        return None
print(json.dumps({name: describe(function) for name, function in jitted.items()}))
"""


def test_fingerprint_follows_every_value_that_tracing_can_see(tmp_path):
    (tmp_path / "settings.py").touch()
    (tmp_path / "train.py").write_text(PROGRAM)

    def fingerprints(value):
        finished = run([sys.executable, str(tmp_path / "train.py"), value], {"JAX_PLATFORMS": "cpu"})
        assert finished.code == 0, finished.output
        return json.loads(finished.output.splitlines()[-1])

    first, second = fingerprints("1"), fingerprints("2")
    indirect = {"module passed on", "attribute by name", "global by name"}
    assert {name for name in first if first[name] is None} == {"environment", "clock", "random", *indirect}
    assert {name for name in first if first[name] and first[name] == second[name]} == {"steady"}
