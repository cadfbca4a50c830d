"""The first release's figures, from its own controller, agents and benchmark code."""

import asyncio
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks import release
from sliceway.api.errors import SlicewayError

# Runs in the release's tree, so these imports are the release's. Each host has a connection of its own for
# the cold start and the restarts, as real hosts do.
_SCRIPT = """
import asyncio, json, sys
from benchmarks.scale.gang import Gang
from benchmarks.scale.report import Report
from benchmarks.scale.rig import fleet, rig

class Recorder(Report):
    figures, costs = {}, []
    def figure(self, what, value, note=""):
        super().figure(what, value)
        self.figures[what] = value
    def cost(self, what, cost):
        super().cost(f"The release: {what.removeprefix('Sliceway, ')}", cost)
        self.costs.append(cost)

async def run(hosts, report):
    async with rig(fleet(hosts)) as bench:
        gang = Gang(bench, hosts, report)
        await gang.launch(None)
        bench.cluster.wire_agents("separate")
        await gang.cold_start("separate")
        await gang.restart(None, "separate")
    return {
        "restart_cpu": report.costs[-1].cpu["controller"],
        "agents_back": report.figures["seconds until every agent has opened its stream again"],
        "other_job_moved": report.figures["seconds from its host's failure until it starts again"],
    }

with open(sys.argv[2], "w") as out:
    json.dump(asyncio.run(run(int(sys.argv[1]), Recorder())), out)
"""


@dataclass(frozen=True)
class Released:
    restart_cpu: float  # the controller's, in seconds
    agents_back: float  # seconds after a cold start
    other_job_moved: (
        float  # seconds from a small job's host failure, during the launch, until it starts again
    )


async def measure(hosts: int) -> Released:
    with tempfile.TemporaryDirectory(prefix="sliceway-release-") as folder:
        tree = Path(folder)
        python, figures = release.unpack(tree), tree / "figures.json"
        sys.stdout.flush()
        process = await asyncio.create_subprocess_exec(python, "-c", _SCRIPT, str(hosts), figures, cwd=tree)
        if await process.wait():
            raise SlicewayError("the release's benchmark failed")
        return Released(**json.loads(figures.read_text()))
