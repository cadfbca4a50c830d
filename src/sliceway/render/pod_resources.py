"""What a pod takes of its node and of its namespace's ResourceQuotas, counted as Kubernetes counts it.

Amounts are in thousandths. A quantity that cannot be read raises InputError.
"""

from collections import Counter
from collections.abc import Callable, Mapping

from sliceway.api.quantities import parse_quantity
from sliceway.kube.objects import PodSpec, Resources
from sliceway.scheduler import QuotaUsage
from sliceway.topology.host import HostPort

NEURON_CORES = "aws.amazon.com/neuroncore"
_COMPUTE = ("cpu", "memory")


def requests(resources: Resources) -> Counter[str]:
    """A request that is left out equals its limit."""
    return _amounts(resources.limits | resources.requests)


def pod_requests(spec: PodSpec) -> Counter[str]:
    """What the kubelet and kube-scheduler reserve for the pod."""
    total = _total(spec, requests)
    if spec.resources:
        # A pod-level request replaces the containers'. Without one, it is theirs, or else the pod's limit.
        total = Counter({**_amounts(spec.resources.limits), **total, **_amounts(spec.resources.requests)})
    return total + _amounts(spec.overhead) + Counter(pods=1000)


def pod_limits(spec: PodSpec) -> Counter[str]:
    total = _total(spec, lambda resources: _amounts(resources.limits))
    if spec.resources:
        total = Counter({**total, **_amounts(spec.resources.limits)})
    return total + Counter({name: amount for name, amount in _amounts(spec.overhead).items() if total[name]})


def host_ports(spec: PodSpec) -> frozenset[HostPort]:
    """The ports that the pod holds on its node. The API server fills in `hostPort` under `hostNetwork`."""
    sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
    return frozenset(
        HostPort(port.host_port, port.protocol, "" if port.host_ip == "0.0.0.0" else port.host_ip)
        for container in (*spec.containers, *sidecars)
        for port in container.ports
        if port.host_port
    )


def quota_usage(spec: PodSpec, pods: int = 1) -> QuotaUsage:
    """What that many such pods count against a quota."""
    requested = pod_requests(spec)
    amounts = {"count/pods": 1000}
    for name, amount in requested.items():
        # A quota on "cpu" is one on "requests.cpu".
        amounts[name] = amounts[f"requests.{name}"] = amount
    limits = pod_limits(spec)
    amounts |= {f"limits.{name}": limits[name] for name in (*_COMPUTE, "ephemeral-storage") if limits[name]}
    overhead = _amounts(spec.overhead)
    best_effort = all(requested[name] == overhead[name] and not limits[name] for name in _COMPUTE)
    scopes = {
        "BestEffort" if best_effort else "NotBestEffort",
        "NotTerminating" if spec.active_deadline_seconds is None else "Terminating",
    }
    if _has_cross_namespace_affinity(spec):
        scopes.add("CrossNamespacePodAffinity")
    counted = (
        (name, amount * pods) for name, amount in amounts.items() if "/" not in name or _is_prefixed(name)
    )
    return QuotaUsage(tuple(sorted(counted)), frozenset(scopes), spec.priority_class_name)


def _is_prefixed(name: str) -> bool:
    """Quotas ignore an extended resource under its bare name."""
    return name.startswith(("requests.", "count/"))


def _has_cross_namespace_affinity(spec: PodSpec) -> bool:
    kinds = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    return any(
        term.namespaces or term.namespace_selector is not None
        for kind in kinds
        if kind
        for term in (*kind.required, *(each.pod_affinity_term for each in kind.preferred))
    )


def _total(spec: PodSpec, read: Callable[[Resources], Counter[str]]) -> Counter[str]:
    """The peak over the pod's life. Init containers run one by one, beside the sidecars before them."""
    running = Counter[str]()
    starting = Counter[str]()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running += read(container.resources)
        else:
            starting |= running + read(container.resources)
    for container in spec.containers:
        running += read(container.resources)
    return running | starting


def _amounts(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({name: parse_quantity(quantity) for name, quantity in quantities.items()})
