"""How the stand-in autoscaler behaves, and the `capacity` that tells the controller of its pools."""

from typing import Any

import msgspec

from sliceway.api.names import GROUP
from sliceway.topology.synthetic import parse_fleet

POOL_LABEL = f"{GROUP}/dev-pool"
BEST_EFFORT = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
QUEUED = "queued-provisioning.gke.io"
QUEUED_TAINT = {"key": "cloud.google.com/gke-queued", "value": "true", "effect": "NoSchedule"}


class Behaviour(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Times are in seconds. The real ones are about a hundred times as long."""

    delay: float = 2  # from the decision to add a domain until its nodes register
    idle: float = 10  # how long an unneeded domain stays
    booking: float = 30  # how long a ProvisioningRequest keeps its nodes once it says Provisioned
    stock: int | None = None  # the most rented domains that the cloud can have at once
    partial: bool = False  # the last host of each new domain does not come


def capacity(on_demand: str, provisioning_class: str | None = None) -> list[dict[str, Any]]:
    """One entry for each pool of a text such as "v5e-16=4"."""
    method: dict[str, Any] = {"method": "ProvisioningRequest", "provisioningClass": provisioning_class}
    if provisioning_class == QUEUED:
        method["tolerations"] = [QUEUED_TAINT]
    return [
        {"accelerator": name, "maxSlices": most, "nodeSelector": {POOL_LABEL: name}}
        | (method if provisioning_class else {})
        for name, most in pool_sizes(on_demand).items()
    ]


def pool_sizes(on_demand: str) -> dict[str, int]:
    return {entry.shape.name: entry.first + entry.count for entry in parse_fleet(on_demand)}
