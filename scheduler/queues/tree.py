"""Which queue is under which. A queue whose parent cannot be used stands at the top, with a problem."""

from collections.abc import Iterator, Mapping

from sliceway.scheduler.model.spec import QueueSpec

MAX_DEPTH = 64  # levels; every charge of chips walks up through them
_NAMED_IN_A_CYCLE = 8


class QueueTree:
    """Follows the `parent` of each of `queues`. The result does not depend on the order of their edits."""

    def __init__(self, queues: Mapping[str, QueueSpec]) -> None:
        self._queues = queues
        self._named: dict[str, str] = {}  # the parent that each queue names
        self._named_by: dict[str, dict[str, None]] = {}
        self._depths: dict[str, int] = {}
        self._problems: dict[str, str] = {}

    def problem(self, name: str) -> str:
        """Why the queue is not under the parent that it names."""
        return self._problems.get(name, "")

    def refusal(self, name: str) -> str:
        """Its own problem, or one above it. Below a broken link it would escape the limits further up."""
        for above in self.ancestors(name):
            if problem := self.problem(above):
                return f"it is under queue {above}, which is invalid: {problem}"
        return self.problem(name)

    def parent(self, name: str) -> str | None:
        return None if name in self._problems else self._named.get(name)

    def children(self, name: str) -> list[str]:
        return [child for child in self._named_by.get(name, ()) if child not in self._problems]

    def ancestors(self, name: str) -> Iterator[str]:
        """Nearest first."""
        while (parent := self.parent(name)) is not None:
            yield (name := parent)

    def update(self, name: str) -> list[str]:
        """Follow an edit of one queue. Returns the queues whose places may have changed, parents first."""
        queue = self._queues.get(name)
        parent = queue.parent if queue else None
        if parent == self._named.get(name) and (name in self._depths) == (queue is not None):
            return []
        self._name_parent(name, parent)
        # 1. All that are below it. If it is in a cycle, or was, the whole cycle is among them.
        moved = [name]
        for each in moved:
            moved += [child for child in self._named_by.get(each, ()) if child != name]
        # 2. Place each of them.
        cycle = self._cycle_through(name) if parent in moved else {}
        for each in moved:
            self._problems.pop(each, None)
            self._depths.pop(each, None)
            if each in cycle:
                self._depths[each] = 1
                self._problems[each] = f"its parents form a cycle: {self._round(each, len(cycle))}"
            elif each in self._queues:
                self._place(each)
        return moved

    def _name_parent(self, name: str, parent: str | None) -> None:
        if (before := self._named.pop(name, None)) is not None:
            del self._named_by[before][name]
            if not self._named_by[before]:
                del self._named_by[before]
        if parent is not None:
            self._named[name] = parent
            self._named_by.setdefault(parent, {})[name] = None

    def _place(self, name: str) -> None:
        parent = self._named.get(name)
        self._depths[name] = 1 if parent is None else self._depths.get(parent, 0) + 1
        if parent is not None and parent not in self._queues:
            self._problems[name] = f"its parent, queue {parent}, does not exist"
        elif self._depths[name] > MAX_DEPTH:
            self._problems[name] = f"it is more than {MAX_DEPTH} levels deep in its tree"

    def _cycle_through(self, name: str) -> dict[str, None]:
        cycle: dict[str, None] = {}
        while name not in cycle:
            cycle[name] = None
            name = self._named[name]
        return cycle

    def _round(self, name: str, length: int) -> str:
        names = [name]
        for _ in range(min(length, _NAMED_IN_A_CYCLE)):
            names.append(self._named[names[-1]])
        return " -> ".join(names) + (" -> ..." if length > _NAMED_IN_A_CYCLE else "")


def queue_problems(queues: Mapping[str, QueueSpec]) -> Iterator[tuple[str, str]]:
    """The queues that admit no jobs because of a fault in their tree, each with the reason."""
    added: dict[str, QueueSpec] = {}
    tree = QueueTree(added)
    for name, queue in queues.items():
        added[name] = queue
        tree.update(name)
    return ((name, problem) for name in queues if (problem := tree.refusal(name)))
