"""Whether a pod may run on a node, as Kubernetes judges it.

This shares no code with Sliceway's own placement, whose mistakes it is meant to expose.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sliceway.api.quantities import parse_quantity
from sliceway.devcluster.standin.node import StandInNode
from sliceway.kube.client import Json
from sliceway.kube.objects import Node, Pod, Taint

_PORT = "port:"


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a node rejected or ended a pod, as the pod's `status.reason` and `status.message`."""

    reason: str
    message: str


def requests(pod: Pod) -> dict[str, int]:
    """In thousandths. Sidecars add to what follows them; other init containers run alone."""
    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            sidecars += _amounts(container.resources.requests)
        else:
            peak |= sidecars + _amounts(container.resources.requests)
    running = sum((_amounts(container.resources.requests) for container in pod.spec.containers), sidecars)
    total = peak | running
    if pod.spec.resources:
        for name, amount in _amounts(pod.spec.resources.requests).items():
            total[name] = amount
    # A host port is held like a resource of which each node has one.
    ports = {
        f"{_PORT}{port.protocol}:{port.host_port}": 1000
        for container in (*pod.spec.init_containers, *pod.spec.containers)
        for port in container.ports
        if port.host_port
    }
    return dict(total + _amounts(pod.spec.overhead)) | ports


def shortage(
    wanted: Mapping[str, int], host: StandInNode, others: Iterable[Mapping[str, int]]
) -> Refusal | None:
    """A resource that the node does not advertise is ignored, as a kubelet ignores it."""
    others = list(others)
    for name, amount in wanted.items():
        if name.startswith(_PORT) and any(name in other for other in others):
            return Refusal("NodePorts", "the node has no free ports for the requested pod ports")
        if (allocatable := host.node.status.allocatable.get(name)) is None:
            continue
        free = max(0, parse_quantity(allocatable) - sum(other.get(name, 0) for other in others))
        if amount > free:
            reason = "UnexpectedAdmissionError" if "/" in name else f"OutOf{name}"
            return Refusal(
                reason, f"it requests {amount / 1000:g} of {name}, and {free / 1000:g} are available"
            )
    return None


def mismatch(spec: Json, node: Node, effects: tuple[str, ...]) -> Refusal | None:
    """Checks the selector, the required node affinity, and the taints that have one of these effects."""
    labels = node.metadata.labels
    selected = all(labels.get(key) == value for key, value in spec.get("nodeSelector", {}).items())
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms")
    if not selected or (terms and not any(_term_holds(term, node) for term in terms)):
        return Refusal("NodeAffinity", "the node does not match its node selector or affinity")
    if taint := untolerated(spec, node, effects):
        return Refusal("TaintToleration", f"it does not tolerate the taint {taint.key}")
    return None


def untolerated(spec: Json, node: Node, effects: tuple[str, ...]) -> Taint | None:
    for taint in node.spec.taints:
        if taint.effect in effects and not any(
            _tolerates(each, taint) for each in spec.get("tolerations", ())
        ):
            return taint
    return None


def selects(selector: Json, labels: Mapping[str, str]) -> bool:
    """Whether a label selector matches these labels."""
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        _holds(each, labels.get(each["key"])) for each in selector.get("matchExpressions", ())
    )


def _amounts(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({name: parse_quantity(quantity) for name, quantity in quantities.items()})


def _tolerates(toleration: Json, taint: Taint) -> bool:
    return (
        toleration.get("effect", taint.effect) == taint.effect
        and toleration.get("key", taint.key) == taint.key
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.value)
    )


def _term_holds(term: Json, node: Node) -> bool:
    checks = [
        _holds(each, node.metadata.labels.get(each["key"])) for each in term.get("matchExpressions", ())
    ]
    checks += [_holds(each, node.metadata.name) for each in term.get("matchFields", ())]
    return bool(checks) and all(checks)


def _holds(requirement: Json, value: str | None) -> bool:
    values = requirement.get("values", ())
    match requirement["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case operator:
            try:
                difference = int(value or "") - int(values[0])
            except ValueError:
                return False
            return difference > 0 if operator == "Gt" else difference < 0
