"""The cluster's PriorityClasses."""

from sliceway.kube.objects import Metadata, PartialObject


class PriorityClass(PartialObject, frozen=True):
    metadata: Metadata
    value: int = 0
    global_default: bool = False


class Priorities:
    def __init__(self) -> None:
        self._classes: dict[str, PriorityClass] = {}

    def changed(self, priority: PriorityClass) -> None:
        self._classes[priority.metadata.name] = priority

    def removed(self, priority: PriorityClass) -> None:
        self._classes.pop(priority.metadata.name, None)

    def value(self, name: str | None) -> int | None:
        """None for a class that does not exist."""
        if name:
            return self._classes[name].value if name in self._classes else None
        return min((each.value for each in self._classes.values() if each.global_default), default=0)
