"""What each queue has borrowed in the past, fading with a half-life.

It decides between queues whose present shares are equal, and nothing else. If it could outweigh a present
share, the queue that it put second would at once evict the other to make the shares equal again.
"""

import math
from collections.abc import Iterable

from sliceway.scheduler.model.borrowing import Borrower, Borrowing
from sliceway.scheduler.queues.accounts import Account
from sliceway.scheduler.queues.books import Books

FORGOTTEN_BELOW = 1  # chip-seconds
SAMPLES_PER_HALF_LIFE = 100
LONGEST_SAMPLE = 300  # seconds


class PastUse:
    """Keeps a `Borrowing` for each account that has borrowed, and copies its value to the account."""

    def __init__(self, half_life: float) -> None:
        self._half_life = half_life
        self._period = min(max(1, half_life / SAMPLES_PER_HALF_LIFE), LONGEST_SAMPLE)
        self._sampled_at = -math.inf
        self._records: dict[str, dict[Borrower, Borrowing]] = {}  # by queue

    def queues(self) -> list[str]:
        return list(self._records)

    def of(self, queue: str) -> dict[Borrower, Borrowing]:
        return dict(self._records.get(queue, ()))

    def restore(self, queue: str, records: Iterable[tuple[Borrower, Borrowing]], now: float) -> None:
        """Go on from what another scheduler recorded. The workloads ran on while there was no leader."""
        self._records[queue] = {
            who: Borrowing(each.by(now, self._half_life), 0, now) for who, each in records
        }

    def forget(self, queue: str) -> None:
        self._records.pop(queue, None)

    def follow(self, books: Books, queue: str, now: float) -> None:
        """Take note of what the queue, and each of those above it, borrows from now on."""
        usage = books.get(queue)
        for account in (usage, *usage.above()):
            if account is not books.root:
                self._update(books, account, now, is_sample=False)

    def sample(self, all_books: Iterable[Books], now: float) -> None:
        """Bring every value up to date, if that is due. In between, only those that change are."""
        if now < self._sampled_at + self._period:
            return
        self._sampled_at = now
        for books in all_books:
            for queue in list(self._records):
                books.changed[queue] = None
                for account in {books.get(queue): None, books.outer(queue): None}:
                    self._update(books, account, now, is_sample=True)

    def _update(self, books: Books, account: Account, now: float, is_sample: bool) -> None:
        who = Borrower(books.family, account is not books.outer(account.queue))
        records = self._records.setdefault(account.queue, {})
        record = records.get(who)
        value = record.by(now, self._half_life) if record else 0
        chips = account.borrowed
        if not chips and value < FORGOTTEN_BELOW:
            value = 0
            records.pop(who, None)
        elif record is None or record.chips != chips or (is_sample and chips):
            # A record that only fades stays as it is, so that an idle queue's status is not rewritten.
            records[who] = Borrowing(value, chips, now)
        if is_sample and account.queue not in books.branches:
            records.pop(Borrower(books.family, own_workloads=True), None)
        if not records:
            del self._records[account.queue]
        account.past_use = value
