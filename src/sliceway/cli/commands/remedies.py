"""What a person could change so that a job gets on.

The controller has already said why the job is where it is. This only turns that reason into next steps.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from sliceway.api.durations import exact_duration
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.names import DEFAULT_QUEUE, parse_time
from sliceway.cli.commands import fleet
from sliceway.topology.shape import Shape
from sliceway.view.cluster import ClusterView, JobView, ResourceKind

_NAMED = 3


@dataclass(frozen=True, slots=True)
class Remedy:
    text: str
    command: str | None = None


def remedies(view: ClusterView, job: JobView, blockers: list[JobView], own_namespace: str) -> list[Remedy]:
    if job.status.phase is None:
        return [Remedy("Check that the controller is running.", "sliceway doctor")]
    if job.spec is None or job.shape is None:
        return []
    flag = "" if job.namespace == own_namespace else f" -n {job.namespace}"
    return list(_Adviser(view, job, job.spec, job.shape, blockers, job.name + flag).advise())


@dataclass(frozen=True, slots=True)
class _Adviser:
    view: ClusterView
    job: JobView
    spec: MultisliceJobSpec
    shape: Shape
    blockers: list[JobView]
    name: str  # as commands take it

    def advise(self) -> Iterator[Remedy]:
        match self.job.status.reason:
            case "NoRoom":
                yield from self._make_room()
                yield from self._repair()
                yield from self._ask_for_less()
            case "DoesNotFit":
                yield from self._repair()
                yield from self._other_shapes()
                yield from self._ask_for_less()
            case "AtLimit" | "OverLimit":
                if self.blockers:
                    yield Remedy(
                        f"Wait for the other jobs of queue {self.spec.queue} to end, or suspend one."
                    )
                yield from self._raise_limit()
                yield from self._change_queue()
            case "QueueUnavailable":
                yield Remedy(f"Have an operator create or mend queue {self.spec.queue}, or open it to you.")
                yield from self._change_queue()
            case "Reserved":
                yield self._backfill()
            case "Held":
                yield Remedy("Mend what the message names. The job is checked again by itself.")
            case "Suspended":
                yield Remedy("Resume it.", f"sliceway resume {self.name}")
            case "Compiling" | "CompileFailed":
                yield Remedy("Read the compile pod's output.", f"sliceway logs {self.name} --compile")
            case "Starting" | "AgentsSilent":
                selector = f"sliceway.dev/job={self.name}"
                yield Remedy("If this lasts, look at its pods.", f"kubectl get pods -o wide -l {selector}")
            case "Shrunk":
                yield from self._repair()
        failure = self.job.status.first_failure
        if failure and self.job.status.phase in ("Failed", "Recovering"):
            rank = "" if failure.rank is None else f" --rank {failure.rank}"
            yield Remedy("Read the output of the first failure.", f"sliceway logs {self.name}{rank}")

    @property
    def _chips(self) -> int:
        return self.shape.chips * (self.spec.min_slices or self.spec.slices)

    def _patch(self, field: str, value: str) -> str:
        return f"kubectl patch msj {self.name} --type=merge -p '{json.dumps({'spec': {field: value}})}'"

    def _queue_chips(self, queue: str, key: str) -> int:
        found = next((each for each in fleet.queues(self.view) if each["name"] == queue), {})
        return int(found.get(key, {}).get(self.shape.family, 0))

    def _make_room(self) -> Iterator[Remedy]:
        queues = {other.spec.queue for other in self.blockers if other.spec}
        if self.blockers:
            yield Remedy("Wait for the jobs in its way to end, or have their owners suspend them.")
        own = [
            other.priority
            for other in self.blockers
            if other.spec and other.spec.queue == self.spec.queue and other.priority is not None
        ]
        if own and self.job.priority is not None and max(own) >= self.job.priority:
            yield Remedy(
                f"With a priority above {max(own)}, it could evict those of its own queue.",
                self._patch("priorityClassName", "CLASS"),
            )
        borrowers = sorted(each for each in queues - {self.spec.queue} if self._queue_chips(each, "borrowed"))
        needed = self._queue_chips(self.spec.queue, "used") + self._chips
        if borrowers and self._queue_chips(self.spec.queue, "quota") < needed:
            yield Remedy(
                f"With a quota of {needed} {self.shape.family} chips, queue {self.spec.queue} could reclaim "
                f"the chips borrowed by {', '.join(borrowers)}."
            )

    def _repair(self) -> Iterator[Remedy]:
        domains = (each for each in self.view.domains if each.info.family == self.shape.family)
        hosts = (each for domain in domains for each in domain.hosts)
        if unusable := [
            f"{each.host.name} ({each.unavailability.health})" for each in hosts if each.unavailability
        ]:
            yield Remedy(f"Bring back {fleet.some(unusable, _NAMED)}.", "sliceway fleet")

    def _other_shapes(self) -> Iterator[Remedy]:
        if ResourceKind.NODES not in self.view.missing:
            present = fleet.describe(self.view)["accelerators"]
            sizes = ", ".join(f"{each['domains']} x {each['name']}" for each in present) or "no hosts"
            yield Remedy(f"Add nodes, or submit it again for what the fleet has: {sizes}.")

    def _ask_for_less(self) -> Iterator[Remedy]:
        if self.spec.within:
            yield Remedy(f"Submit it again without `within: {self.spec.within}`.")
        if (self.spec.min_slices or self.spec.slices) > 1 and self.spec.agent == "Enabled":
            yield Remedy("If its program can run on fewer slices, submit it again with a lower minSlices.")

    def _raise_limit(self) -> Iterator[Remedy]:
        family, queue = self.shape.family, self.spec.queue
        needed = self._queue_chips(queue, "used") + self._chips
        patch = json.dumps({"spec": {"limit": {family: needed}}})
        yield Remedy(
            f"Have an operator raise the limit of queue {queue} to {needed} {family} chips.",
            f"kubectl patch queues.sliceway.dev {queue} --type=merge -p '{patch}'",
        )

    def _change_queue(self) -> Iterator[Remedy]:
        family = self.shape.family
        open_to_it = [
            each["name"]
            for each in fleet.queues(self.view)
            if each["name"] != self.spec.queue
            and self.job.namespace in each.get("namespaces", [self.job.namespace])
            and each["limit"].get(family, self._chips) >= self._chips
        ]
        if open_to_it:
            first = next((name for name in open_to_it if name != DEFAULT_QUEUE), open_to_it[0])
            yield Remedy(
                f"Move it to a queue that is open to it: {', '.join(open_to_it[:10])}.",
                self._patch("queue", first),
            )

    def _backfill(self) -> Remedy:
        start = next((each.status.expected_start for each in self.blockers), None)
        if start and (gap := int(parse_time(start) - self.view.now) // 60 - 5) > 0:
            limit = exact_duration(60 * gap)
            return Remedy(
                f"If {limit} is enough for it, that timeLimit lets it pass.", self._patch("timeLimit", limit)
            )
        return Remedy("Wait for the job ahead of it to start, or have its owner suspend it.")
