"""The checks that kube-scheduler would make of a pod and a node.

Sliceway creates most pods already bound to a node, so kube-scheduler never sees them. docs/placement.md
lists which checks are made here and which send a pod through kube-scheduler.
"""

from dataclasses import dataclass

from sliceway.topology.builtin import ARCHITECTURE
from sliceway.topology.family import Family
from sliceway.topology.host import Host, HostPort, Resources, Taint

NODE_NAME = "metadata.name"


@dataclass(frozen=True, slots=True)
class Requirement:
    """One line of a node selector or node affinity."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds_for(self, host: Host) -> bool:
        return self.accepts(host.name if self.key == NODE_NAME else host.labels.get(self.key))

    def accepts(self, value: str | None) -> bool:
        """`value` is the label's, or None if the label is absent."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


# Required node affinity: all the requirements of any one term must hold.
Terms = tuple[tuple[Requirement, ...], ...]


def _any_term_holds(terms: Terms, host: Host) -> bool:
    return any(term and all(each.holds_for(host) for each in term) for term in terms)


@dataclass(frozen=True, slots=True)
class Toleration:
    """One of a pod's tolerations."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return Requirement(self.key, self.operator, (self.value,)).accepts(taint.value)
        return self.operator == "Exists" or self.value == taint.value


def platform_tolerations(family: Family) -> tuple[Toleration, ...]:
    """For the taints that the clouds put on every host of the family. Every worker's pod has these."""
    chips = (Toleration(family.resource, "Exists"),) if family.resource else ()
    return (*chips, *architecture_tolerations(family.architecture))


def architecture_tolerations(architecture: str) -> tuple[Toleration, ...]:
    """GKE taints its Arm nodes."""
    return (Toleration(ARCHITECTURE, "Equal", architecture, "NoSchedule"),) if architecture == "arm64" else ()


@dataclass(frozen=True, slots=True)
class Constraints:
    """What each pod of a job requires of its host, besides chips."""

    selector: tuple[Requirement, ...] = ()
    terms: Terms = ()
    tolerations: tuple[Toleration, ...] = ()
    requests: Resources = Resources()  # noqa: RUF009 (frozen)
    ports: frozenset[HostPort] = frozenset()
    volumes: tuple[Terms, ...] = ()  # where each of its bound volumes can be reached
    host_chips: int = 0  # the only size of host that suits it; 0 for any

    def unschedulable_reason(self, host: Host) -> str | None:
        """Why the pod cannot run on this host, as the end of "the host …", or None if it can."""
        if self.host_chips and self.host_chips != host.domain.chips_per_host:
            return f"does not have {self.host_chips} chips"
        for requirement in self.selector:
            if not requirement.holds_for(host):
                return f"does not match the node selector {requirement.key}"
        if self.terms and not _any_term_holds(self.terms, host):
            return "does not match the node affinity"
        for terms in self.volumes:
            if not _any_term_holds(terms, host):
                return "does not match the node affinity or zone of a volume"
        for taken in host.ports:
            if any(taken.conflicts_with(port) for port in self.ports):
                return f"has its port {taken.port} in use"
        for taint in host.taints:
            if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in self.tolerations):
                return f"has the taint {taint.key}, which is not tolerated"
        if host.available is not None:
            available = dict(host.available.amounts)
            for resource, amount in self.requests.amounts:
                if amount > available.get(resource, 0):
                    return f"has too little {resource}"
        return None

    def share(self, host: Host) -> float:
        """The largest fraction of any of the host's available resources that the pod requests.

        A host port cannot be shared, so a pod that has one takes the whole host.
        """
        if self.ports:
            return 1
        if host.available is None:
            return 0
        available = dict(host.available.amounts)
        return max(
            (amount / max(1, available.get(name, 0)) for name, amount in self.requests.amounts), default=0
        )
