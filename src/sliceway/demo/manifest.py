"""The demo's job."""

import sys
from pathlib import Path

from sliceway.api import names
from sliceway.kube.client import Json

NAME = "demo"
FLEET = "v5e-8=3"
STEPS, SAVE_EVERY = 60, 10


def manifest(storage: Path, step_seconds: float) -> Json:
    """Two slices of two hosts. The compile pod and the workers run the same command."""
    flags = ["--steps", STEPS, "--save-every", SAVE_EVERY, "--min-step-seconds", step_seconds]
    command = [sys.executable, "-m", "sliceway.demo.train", *map(str, flags)]
    container = {
        "name": "train",
        "image": "python",  # stand-in nodes run this machine's programs, whatever the image
        "command": command,
        "volumeMounts": [{"name": "storage", "mountPath": str(storage)}],
    }
    volume = {"name": "storage", "hostPath": {"path": str(storage), "type": "DirectoryOrCreate"}}
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.JOB_KIND,
        "metadata": {"name": NAME},
        "spec": {
            "accelerator": "v5e-8",
            "slices": 2,
            "compile": {"command": command, "cacheDir": f"{storage}/compiled"},
            "checkpoint": {"dir": f"{storage}/checkpoints", "memory": {"size": "64Mi", "steps": 1}},
            "template": {"spec": {"containers": [container], "volumes": [volume]}},
        },
    }
