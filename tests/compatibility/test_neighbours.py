"""pip can install Sliceway beside the current release of each tool that its users already have.

Each is resolved by itself, since they conflict with one another.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]
UNUSED_BY_MAXTEXT = (HERE / "maxtext-excludes.txt").read_text().splitlines()

pytestmark = pytest.mark.timeout(1800)


def resolve(*requirements):
    """The metadata of all that pip would install for Python 3.12, which MaxText needs, by name."""
    pip = [sys.executable, "-m", "pip", "--python", os.environ["PYTHON312"]]
    flags = ["--quiet", "--dry-run", "--ignore-installed", "--break-system-packages", "--report=-"]
    done = subprocess.run([*pip, "install", *flags, *requirements], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return {each["metadata"]["name"].lower(): each["metadata"] for each in json.loads(done.stdout)["install"]}


def current(name):
    return resolve("--no-deps", name)[name]


@pytest.mark.parametrize(("name", "extras"), [("xpk", ""), ("skypilot", "[kubernetes,gcp,aws]")])
def test_sliceway_resolves_beside_a_launcher(name, extras):
    # Pinned, or pip would settle a conflict by going back to an old release.
    pinned = f"{name}{extras}=={current(name)['version']}"
    print(pinned)
    assert {"sliceway", name} <= resolve(pinned, str(CHECKOUT)).keys()


def test_sliceway_and_its_jax_extra_resolve_beside_maxtext():
    maxtext = current("maxtext")
    needs = [Requirement(line) for line in maxtext["requires_dist"]]
    for_tpus = [need for need in needs if not need.marker or need.marker.evaluate({"extra": "tpu"})]
    wanted = [f"{need.name}{need.specifier}" for need in for_tpus if need.name not in UNUSED_BY_MAXTEXT]
    pinned = f"maxtext=={maxtext['version']}"
    print(pinned)

    assert any(each.startswith("jax>") for each in wanted)
    assert {"sliceway", "maxtext", "flax"} <= resolve(pinned, *wanted, f"{CHECKOUT}[jax]").keys()
