"""Sets the simulator beside results from elsewhere, and exits 1 if it is outside a tolerance.

python benchmarks/validation.py ettr      Meta's formula for the effective training time ratio
python benchmarks/validation.py optical   TPU v4 pods with optical switches, against static slices
"""

import json
import math
import sys
import tempfile
from pathlib import Path

from sliceway.simulations.engine.driver import simulate
from sliceway.simulations.results.schema import FleetResult
from sliceway.simulations.scenario.load import load_scenario
from sliceway.simulations.sweep.parallel import map_locally

DAY = 86400

META_HOSTS = 2048
META_RATE = 6.5
# Seconds that a save blocks for, that a restart takes, and between saves.
META_POINTS = ((300, 300, 1974), (60, 600, 882), (10, 300, 360))

CUBES, CUBE_HOSTS = 64, 16
V4_SLICES = {64: "4x4x4", 256: "4x8x8", 512: "8x8x8", 1024: "8x8x16", 2048: "8x16x16", 3072: "12x16x16"}
AVAILABILITIES = (0.99, 0.995, 0.999)


def run(**scenario: object) -> FleetResult:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scenario.yaml")
        path.write_text(json.dumps(scenario))
        return simulate(load_scenario(path)).fleet


def expected_ettr(save: int, restart: int, interval: int) -> float:
    rate = META_HOSTS * META_RATE / 1000 / DAY
    return (1 - rate * (restart + interval / 2)) / (1 + save / interval)


def simulated_ettr(point: tuple[int, int, int], days: int = 1500) -> float | None:
    """The formula has no queueing, so hosts come back at once and a restart is the only cost."""
    save, restart, interval = point
    spec = {"accelerator": "v5e-256", "slices": META_HOSTS // 64, "checkpoint": {"interval": f"{interval}s"}}
    free = dict.fromkeys(("detect", "podStart", "compile", "restore"), "0s")
    return run(
        duration=f"{days}d",
        fleet=[{"domain": "v5e-256", "count": META_HOSTS // 64}],
        jobs=[{"name": "job", "spec": spec}],
        failures={"perThousandHostDays": META_RATE, "repair": "0s"},
        costs={**free, "workerStart": f"{restart}s", "checkpoint": f"{save}s"},
    ).goodput


def expected_share(chips: int, availability: float, optical: bool) -> float:
    """The share of a pod that is in working slices, where a cube works only if all its hosts do."""
    cubes, works = chips // 64, availability**CUBE_HOSTS
    if not optical:
        return CUBES // cubes * cubes / CUBES * works**cubes
    chances = (math.comb(CUBES, up) * works**up * (1 - works) ** (CUBES - up) for up in range(CUBES + 1))
    return sum(chance * (up // cubes * cubes) for up, chance in enumerate(chances)) / CUBES


def simulated_share(cell: tuple[int, float, bool], effort: float = 1) -> float:
    """Endless jobs take every slice that works. Faults overlap, so availability is exp(-rate * repair)."""
    chips, availability, optical = cell
    accelerator, count = f"v4-{V4_SLICES[chips]}", 4096 // chips
    pod = {"domain": "v4-16x16x16", "carve": "cubes"} if optical else {"domain": accelerator, "count": count}
    rate = -math.log(availability)  # a day, since a repair takes one
    faults = effort * (1200 if optical else 4000)  # static pods vary more, and cost less to simulate
    fleet = run(
        duration=f"{round(faults / (rate * CUBES * CUBE_HOSTS))}d",
        fleet=[pod],
        jobs=[{"name": f"job-{index}", "spec": {"accelerator": accelerator}} for index in range(count)],
        failures={"perThousandHostDays": 1000 * rate, "repair": "1d"},
        costs="none",
    )
    return fleet.utilization * fleet.chips / 4096


def ettr() -> bool:
    print("save  restart  interval  formula  simulated")
    errors = []
    for point, simulated in zip(META_POINTS, map_locally(simulated_ettr, META_POINTS), strict=True):
        print(f"{point[0]:3}s {point[1]:7}s {point[2]:8}s {expected_ettr(*point):8.3f} {simulated:10.3f}")
        errors.append(abs(simulated - expected_ettr(*point)))
    print(f"largest difference: {max(errors):.3f}, of 0.01 allowed")
    return max(errors) <= 0.01


def optical() -> bool:
    cells = [(chips, each, kind) for chips in V4_SLICES for each in AVAILABILITIES for kind in (True, False)]
    print("chips  hosts up  slices   model  simulated")
    errors = []
    for cell, simulated in zip(cells, map_locally(simulated_share, cells), strict=True):
        kind, expected = "optical" if cell[2] else "static", expected_share(*cell)
        print(f"{cell[0]:5} {cell[1]:9.1%}  {kind:7} {expected:6.1%} {simulated:10.1%}", flush=True)
        errors.append(100 * abs(simulated - expected))
    print(f"largest difference: {max(errors):.1f} points, of 2 allowed")
    return max(errors) <= 2


if __name__ == "__main__":
    checks = {"ettr": ettr, "optical": optical}
    if len(sys.argv) != 2 or sys.argv[1] not in checks:
        sys.exit(__doc__)
    sys.exit(0 if checks[sys.argv[1]]() else 1)
