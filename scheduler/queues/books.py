"""One family's accounts, kept in the shape of the tree of queues and on the queues' terms."""

import math
from collections.abc import Callable, Mapping

from sliceway.scheduler.model.spec import QueueSpec
from sliceway.scheduler.queues.accounts import Account, Branch, QueueUsage, Root
from sliceway.scheduler.queues.tree import QueueTree


class Books:
    """An edit takes an account out of the sums above it, changes it, and puts it back."""

    def __init__(
        self, family: str, queues: Mapping[str, QueueSpec], tree: QueueTree, chips: Callable[[], int]
    ) -> None:
        self.family = family
        self.root = Root(chips)
        self.usage: dict[str, QueueUsage] = {}
        self.branches: dict[str, Branch] = {}  # of the queues that have children
        self.users: dict[QueueUsage, None] = {}
        self.keepers: dict[Account, None] = {}  # those with a lending limit below their quota
        self.changed: dict[str, None] = {}  # queues whose use or terms changed, for the ordering
        self._queues = queues
        self._tree = tree
        self._children: dict[Branch, int] = {}  # how many, without the parent's own workloads
        self.move(list(queues))

    def get(self, queue: str) -> QueueUsage:
        if queue not in self.usage:
            self.move([queue])
        return self.usage[queue]

    def outer(self, queue: str) -> Account:
        """The account that has the queue's terms."""
        return self.branches.get(queue) or self.get(queue)

    def move(self, names: list[str]) -> None:
        """Put these queues where the tree now has them. All that are below one must be among them."""
        # Deepest first, so that each has lost its children, and is no branch, when its turn comes.
        known = [name for name in names if name in self.usage]
        for name in sorted(known, key=lambda each: -self.outer(each).depth):
            self._take_out(self.usage[name])
        for name in names:
            if name not in self.usage:
                self.usage[name] = QueueUsage(name)
        for name in sorted(names, key=lambda each: sum(1 for _ in self._tree.ancestors(each))):
            self._put_in(self.usage[name])

    def configure(self, queue: str) -> None:
        """Follow an edit of the queue's terms."""
        self._edit(self.outer(queue), lambda: None)

    def _take_out(self, account: Account) -> None:
        parent = account.parent
        assert parent is not None
        self._edit(parent, lambda: _count(account, parent, -1))
        account.parent = None
        self._children[parent] -= 1
        if not self._children[parent] and parent is not self.root:
            del self._children[parent]
            self._replace(parent, self.usage[parent.queue])

    def _put_in(self, usage: QueueUsage) -> None:
        parent: Branch = self.root
        if (name := self._tree.parent(usage.queue)) is not None:
            if name not in self.branches:
                self._replace(self.usage[name], Branch(name))
            parent = self.branches[name]
        usage.parent = parent
        usage.depth = parent.depth + 1
        self._set_terms(usage)
        self._edit(parent, lambda: _count(usage, parent, 1))
        self._children[parent] = self._children.get(parent, 0) + 1

    def _replace(self, old: Account, new: Account) -> None:
        """A queue gains its first child, or loses its last."""
        parent = old.parent
        assert parent is not None

        def swap() -> None:
            _count(old, parent, -1)
            self.keepers.pop(old, None)
            new.parent, new.depth = parent, old.depth
            if isinstance(new, Branch):
                self.branches[new.queue] = new
                old.parent, old.depth = new, new.depth + 1
                old.limit, old.weight, old.kept = math.inf, 1, 0
                _count(old, new, 1)
            else:
                del self.branches[new.queue]
            self._set_terms(new)
            _count(new, parent, 1)

        self._edit(parent, swap)

    def _edit(self, account: Account, change: Callable[[], None]) -> None:
        path = [account, *account.above()]
        links = list(zip(path, account.above(), strict=False))
        for child, parent in reversed(links):
            _count(child, parent, -1)
        change()
        for child, parent in links:
            self._set_terms(child)
            _count(child, parent, 1)

    def _set_terms(self, account: Account) -> None:
        """A parent's quota is at least that of its children together, and its own workloads have the rest."""
        self.changed[account.queue] = None
        queue = self._queues.get(account.queue) or QueueSpec(account.queue)
        quota = queue.quota.get(self.family, 0)
        below = account.children_quota if isinstance(account, Branch) else 0
        account.limit = queue.limit.get(self.family, math.inf)
        account.quota = int(min(max(quota, below), account.limit))
        account.weight = queue.weight
        account.kept = max(0, account.quota - queue.lending_limit.get(self.family, account.quota))
        if account.kept:
            self.keepers[account] = None
        else:
            self.keepers.pop(account, None)
        if isinstance(account, Branch):
            own = self.usage[account.queue]
            _count(own, account, -1)
            own.quota = max(0, account.quota - below)
            _count(own, account, 1)


def _count(child: Account, parent: Branch, sign: int) -> None:
    parent.used += sign * child.used
    parent.claimed += sign * max(child.claimed, child.kept)
    parent.floor += sign * max(child.floor, child.kept)
    parent.children_borrowed += sign * child.borrowed
    if child.queue != parent.queue:
        parent.children_quota += sign * child.quota
