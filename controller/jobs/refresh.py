"""Rewrites the status of jobs that nothing happens to, because `seconds` and `goodput` move with time."""

import heapq
import time
from collections.abc import Iterable

from sliceway.controller.jobs.reconciler import JobReconciler

# A status is due after this long, or after this share of the job's age if that is longer.
SHORTEST_SECONDS = 10
SHARE_OF_AGE = 0.01
# For jobs with chips, and as many for the others, so that a long queue does not hold up a running job's.
WRITES_PER_SWEEP = 2


def refresh_stalest(reconcilers: Iterable[JobReconciler]) -> None:
    now, clock = time.time(), time.monotonic()
    due: dict[bool, list[JobReconciler]] = {True: [], False: []}
    for each in reconcilers:
        job = each.job
        if job.finished:
            continue
        if clock - each.refreshed_at > max(SHORTEST_SECONDS, SHARE_OF_AGE * (now - job.submitted_at)):
            due[bool(job.slices)].append(each)
    for group in due.values():
        for each in heapq.nsmallest(WRITES_PER_SWEEP, group, key=lambda each: each.refreshed_at):
            each.refresh()
