"""An autoscaler's trial of where pods would go. It knows nothing of slices: any node with room will do."""

from collections import Counter
from dataclasses import dataclass, field

import msgspec

from sliceway.api.quantities import parse_quantity
from sliceway.devcluster.standin import fit
from sliceway.kube.client import Json
from sliceway.kube.objects import Node, Pod


def requests_of(pod: Json) -> Counter[str]:
    return Counter(fit.requests(msgspec.convert({"metadata": {}, "spec": pod["spec"]}, Pod)))


@dataclass(slots=True)
class Bin:
    """A node that exists or is on its way, with the pods that are on it or would be."""

    node: Node
    pods: list[Json] = field(default_factory=list)
    is_wanted: bool = False  # by a pod that waits, or by a booking

    def takes(self, pod: Json) -> bool:
        if fit.mismatch(pod["spec"], self.node, ("NoSchedule", "NoExecute")):
            return False
        used = sum(map(requests_of, self.pods), Counter[str]())
        offered = self.node.status.allocatable
        if any(
            n + used[name] > parse_quantity(offered.get(name, "0")) for name, n in requests_of(pod).items()
        ):
            return False
        return not any(_repels(pod, other) for other in self.pods)


def pack(pods: list[Json], bins: list[Bin]) -> bool:
    """Places all of the pods, or none."""
    chosen = []
    for pod in pods:
        if (place := next((each for each in bins if each.takes(pod)), None)) is None:
            break
        place.pods.append(pod)
        chosen.append(place)
    fits = len(chosen) == len(pods)
    for place in chosen:
        if fits:
            place.is_wanted = True
        else:
            place.pods.pop()
    return fits


def _repels(pod: Json, other: Json) -> bool:
    """Required anti-affinity within a namespace. Every topology key is taken to mean one node."""
    apart = pod["spec"].get("affinity", {}).get("podAntiAffinity", {})
    labels = other["metadata"].get("labels", {})
    return pod["metadata"]["namespace"] == other["metadata"]["namespace"] and any(
        fit.selects(term.get("labelSelector", {}), labels)
        for term in apart.get("requiredDuringSchedulingIgnoredDuringExecution", ())
    )
