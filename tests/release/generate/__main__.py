"""Writes the fixtures. It runs against a checkout of the release: see ../README.md."""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sliceway.cli.main import COMMANDS
from sliceway.devcluster.cluster import DevCluster
from sliceway.devcluster.switches import OFFLINE
from sliceway.simulations.bundled import bundled_scenarios
from sliceway.worker import coordinator_pb2, protocol, ray_protocol
from sliceway.worker.compile_folder import CompileFolder
from sliceway.worker.compile_store import Manifest, ProgramStore
from tests.release import probes
from tests.release.frozen import FIXTURES
from tests.release.generate import records
from tests.support.cluster import Cluster


def write(name: str, value: Any) -> None:
    (FIXTURES / f"{name}.json").write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def names() -> dict[str, Any]:
    modules = ["sliceway.worker.agent", "sliceway.worker.bundle", "sliceway.worker.compile_pod"]
    constants = {
        name: value for name, value in vars(protocol).items() if name.startswith(("ENV_", "ATTEMPT_"))
    }
    return {
        "modules": ["sliceway", *modules, ray_protocol.MODULE],
        "scenarios": list(bundled_scenarios()),
        "protocol": {name: value for name, value in constants.items() if isinstance(value, str)}
        | {"METHOD_PATH": protocol.METHOD_PATH, "SERVER_NAME": protocol.SERVER_NAME},
    }


def compile_cache() -> dict[str, Any]:
    """A helper's entry and a plain command's receipt. A real executable would suit only this CPU."""
    root = FIXTURES / "compiled"
    shutil.rmtree(root, ignore_errors=True)
    manifest = Manifest(
        "train_step", "32 x TPU v5 lite (layout 0a1b)", "1c2d", "jax 0.10.2", "--fast", "3e4f"
    )
    executable = "an executable\nof two lines\n"
    ProgramStore(str(root / "helper")).write(manifest, executable.encode())
    folder = CompileFolder(root / "command", ["true"])
    with folder.staging() as staging:
        (staging / "step.txt").write_text(executable)
        folder.publish(staging)
    return {"manifest": asdict(manifest), "executable": executable}


def main() -> None:
    assert "daily" in COMMANDS["submit"][0], "this is not the release"
    os.environ.update(OFFLINE)
    write("records", records.scenes())
    write("inputs", probes.parsed_inputs())
    write("resources", probes.resource_fields())
    write("flags", probes.flags())
    write("protocol", probes.protocol(coordinator_pb2.DESCRIPTOR))
    write("names", names())
    write("compiled", compile_cache())
    write("results", {name: probes.simulate(name) for name in ("scenario", "replay")})
    write("offline-output", probes.offline_output())
    if "--no-cluster" not in sys.argv:
        with tempfile.TemporaryDirectory() as name, DevCluster.up(Path(name, "dev"), probes.FLEET) as dev:
            write("live", probes.live(Cluster(dev), Path(name)))


main()
