"""The jobs that wait for chips.

Jobs of one queue that want the same thing share a lane. When the first of a lane cannot start, nor
can those behind it, so a pass costs the number of lanes and not of jobs.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable

from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.queues.resource_quotas import ResourceQuotas

# Priority, then jobs that lost their gang to a fault, then age.
Order = tuple[int, bool, float, int]
EquivalenceClass = list[tuple[Order, Job]]


def order(job: Job) -> Order:
    return -job.spec.priority, not job.first_in_line, job.submitted_at, job.arrival


class PendingQueue:
    def __init__(self, resource_quotas: ResourceQuotas) -> None:
        self._resource_quotas = resource_quotas
        self._classes: dict[str, dict[str, dict[Hashable, EquivalenceClass]]] = {}  # by family and queue
        self._places: dict[Job, tuple[str, Hashable, Order]] = {}

    def __contains__(self, job: Job) -> bool:
        return job in self._places

    def families(self) -> list[str]:
        return list(self._classes)

    def classes(self, family: str) -> dict[str, dict[Hashable, EquivalenceClass]]:
        return self._classes.get(family, {})

    def join(self, job: Job) -> None:
        """A job that has a gang joins for the slices that it lacks, in a lane of its own."""
        self.leave(job)
        spec = job.spec
        limits = (spec.namespace, spec.quota_usage) if self._resource_quotas.limits(spec.namespace) else None
        key = job.id if job.slices else (job.request, spec.slices, spec.fewest_slices, spec.preempts, limits)
        self._places[job] = (job.queue, key, order(job))
        classes = self._classes.setdefault(job.family, {}).setdefault(job.queue, {})
        insort(classes.setdefault(key, []), (order(job), job))

    def leave(self, job: Job) -> None:
        if job not in self._places:
            return
        queue, key, place = self._places.pop(job)
        queues = self._classes[job.family]
        peers = queues[queue][key]
        del peers[bisect_left(peers, (place,))]
        if not peers:
            del queues[queue][key]
            if not queues[queue]:
                del queues[queue]
