"""What `spec.ray` adds to a job's pods. The cluster itself is started by `sliceway.worker.ray_node`."""

import json

from sliceway.controller.coordinator.credentials import CoordinatorCredentials
from sliceway.kube.client import Json
from sliceway.render.resolved_job import ResolvedJob
from sliceway.topology.shape import Vendor
from sliceway.worker.protocol import ray as protocol

POD_IP: Json = {"name": protocol.ENV_IP, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


def variables(job: ResolvedJob, identity: CoordinatorCredentials, *, with_chips: bool) -> dict[str, str]:
    assert job.spec.ray is not None
    return {
        "RAY_AUTH_MODE": "token",
        # No pod's name has a slash, so this is no agent's token.
        "RAY_AUTH_TOKEN": identity.token(job.uid, "/ray"),
        protocol.ENV_RUNTIME_ENV: json.dumps(job.spec.ray.runtime_env or {}),
        protocol.ENV_RESOURCES: json.dumps(_chips(job) if with_chips else {}),
    }


def _chips(job: ResolvedJob) -> dict[str, int]:
    """Ray derives the slice's labels and its head resource from the TPU variables that every job gets."""
    chips = max(1, job.shape.chips_per_host // job.program.workers_per_host)
    by_vendor = {
        Vendor.TPU: {"TPU": chips},
        Vendor.NEURON: {"neuron_cores": job.program.devices_per_worker},
        Vendor.NVIDIA: {"GPU": chips},
    }
    return by_vendor.get(job.family.vendor, {})
