"""The cluster's PriorityClasses, resolved as Kubernetes resolves them for a pod."""

from sliceway.kube.objects import Metadata, PartialObject


class PriorityClass(PartialObject, frozen=True):
    metadata: Metadata
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class Priorities:
    """Looks classes up by name. No name means the cluster's default class, if it has one."""

    def __init__(self) -> None:
        self._classes: dict[str, PriorityClass] = {}

    def changed(self, priority: PriorityClass) -> None:
        self._classes[priority.metadata.name] = priority

    def removed(self, priority: PriorityClass) -> None:
        self._classes.pop(priority.metadata.name, None)

    def value(self, name: str | None) -> int | None:
        """None for a class that does not exist."""
        if found := self._find(name):
            return found.value
        return None if name else 0

    def preempts(self, name: str | None) -> bool:
        """False for a class with `preemptionPolicy: Never`."""
        found = self._find(name)
        return found is None or found.preemption_policy != "Never"

    def _find(self, name: str | None) -> PriorityClass | None:
        if name:
            return self._classes.get(name)
        defaults = (each for each in self._classes.values() if each.global_default)
        return min(defaults, key=lambda each: each.value, default=None)
