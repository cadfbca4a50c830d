"""The invariants of the tree of queues, worked out afresh from the specs and from each queue's own use."""

import math
from collections.abc import Iterator

from sliceway.scheduler.model.spec import QueueSpec
from sliceway.scheduler.queues.books import Books
from sliceway.scheduler.queues.quota import Quotas
from sliceway.scheduler.queues.tree import MAX_DEPTH


def problems(quotas: Quotas) -> Iterator[str]:
    for name, queue in quotas.queues.items():
        if quotas.tree.parent(name) != _rightful_parent(quotas, queue):
            yield f"queue {name} is in the wrong place in its tree"
        if (queue.parent != quotas.tree.parent(name)) != bool(quotas.tree.problem(name)):
            yield f"queue {name} is not told why it is not under its parent"
    for books in quotas.books.values():
        tops = [name for name in books.usage if quotas.tree.parent(name) is None]
        wrong: list[str] = []
        sums = [_recount(quotas, books, name, wrong) for name in tops]
        if (books.root.used, books.root.claimed) != (sum(s[0] for s in sums), sum(s[1] for s in sums)):
            wrong.append("the whole fleet")
        yield from (f"the count of {books.family} chips is wrong for {each}" for each in wrong)


def _rightful_parent(quotas: Quotas, queue: QueueSpec) -> str | None:
    line = {queue.name: None}
    above = queue.parent
    while above is not None and above in quotas.queues and above not in line:
        line[above] = None
        above = quotas.queues[above].parent
    # A cycle further up ends the line at its first member.
    depth = list(line).index(above) + 1 if above is not None and above in line else len(line)
    return queue.parent if 1 < depth <= MAX_DEPTH else None


def _recount(quotas: Quotas, books: Books, name: str, wrong: list[str]) -> tuple[int, int, int]:
    """The chips that a queue and those below it use, those that its parent must count, and its quota."""
    queue = quotas.queues.get(name) or QueueSpec(name)
    children = [_recount(quotas, books, child, wrong) for child in quotas.tree.children(name)]
    own = sum(books.usage[name].holders.values())
    used, claimed, below = (sum(each) for each in zip((own, own, 0), *children, strict=True))
    limit = queue.limit.get(books.family, math.inf)
    quota = int(min(max(queue.quota.get(books.family, 0), below), limit))
    account = books.outer(name)
    if (account.used, account.claimed, account.quota, account.limit) != (used, claimed, quota, limit):
        wrong.append(f"queue {name}")
    return used, max(claimed, quota - queue.lending_limit.get(books.family, quota)), quota
