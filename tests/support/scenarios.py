"""Writes scenarios for tests and runs them."""

import json
from pathlib import Path
from typing import Any

from sliceway.simulations.engine.driver import simulate
from sliceway.simulations.results.history import History
from sliceway.simulations.results.schema import Result
from sliceway.simulations.scenario.load import ResolvedScenario, load_scenario


def job(name: str = "a", work: Any = "1h", accelerator: str = "v5e-16", **fields: Any) -> dict[str, Any]:
    """Fields that are not the scenario's own go into the spec."""
    own = {key: fields.pop(key) for key in ("submitAt", "running", "priority", "namespace") if key in fields}
    return {"name": name, "work": work, **own, "spec": {"accelerator": accelerator, **fields}}


def pools(count: int, domain: str = "v5e-16", **fields: Any) -> list[dict[str, Any]]:
    return [{"domain": domain, "count": count, **fields}]


def write_scenario(folder: Path, **scenario: Any) -> Path:
    path = folder / "scenario.yaml"
    path.write_text(json.dumps(scenario, indent=1))
    return path


def scenario_of(folder: Path, **scenario: Any) -> ResolvedScenario:
    return load_scenario(write_scenario(folder, **scenario))


def run(folder: Path, policy: str = "sliceway", history: History | None = None, **scenario: Any) -> Result:
    """With the invariants checked."""
    return simulate(scenario_of(folder, **scenario), policy, check=True, history=history)


def spent(result: Result, index: int = 0) -> dict[str, float]:
    """A job's seconds, without the activities that took none."""
    return {activity: seconds for activity, seconds in result.jobs[index].seconds.items() if seconds}
