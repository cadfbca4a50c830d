"""The checks that kube-scheduler would make of a pod and a node.

Pods are created already bound, so nobody else makes them.
"""

from dataclasses import dataclass

from sliceway.topology.host import Host, Resources, Taint

NODE_NAME = "metadata.name"


@dataclass(frozen=True, slots=True)
class Requirement:
    """One line of a node selector or node affinity."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds_for(self, host: Host) -> bool:
        value = host.name if self.key == NODE_NAME else host.labels.get(self.key)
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


@dataclass(frozen=True, slots=True)
class Toleration:
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


@dataclass(frozen=True, slots=True)
class Constraints:
    selector: tuple[Requirement, ...] = ()
    # Required node affinity: all requirements of any one term must hold.
    terms: tuple[tuple[Requirement, ...], ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    requests: Resources = Resources()  # noqa: RUF009 (frozen)

    def unschedulable_reason(self, host: Host) -> str | None:
        """Why the pod cannot run on this host, as the end of "the host …", or None if it can."""
        for requirement in self.selector:
            if not requirement.holds_for(host):
                return f"does not match the node selector {requirement.key}"
        if self.terms and not any(term and all(r.holds_for(host) for r in term) for term in self.terms):
            return "does not match the node affinity"
        for taint in host.taints:
            if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in self.tolerations):
                return f"has the taint {taint.key}, which is not tolerated"
        if host.spare is not None:
            spare = dict(host.spare.amounts)
            for resource, amount in self.requests.amounts:
                if amount > spare.get(resource, 0):
                    return f"has too little {resource}"
        return None

    def share(self, host: Host) -> float:
        """The largest fraction of any of the host's spare resources that the pod requests."""
        if host.spare is None:
            return 0
        spare = dict(host.spare.amounts)
        return max((amount / max(1, spare.get(name, 0)) for name, amount in self.requests.amounts), default=0)
