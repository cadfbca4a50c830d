"""What a person could change so that a job starts, or stops being warned about.

The controller has already said why the job is where it is. This turns its reasons into next steps.
"""

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from sliceway.api import names
from sliceway.api.durations import MAX_DURATION, exact_duration
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.queue import QueueStatus
from sliceway.scheduler import Phase, Reason, WarningReason, priority_to_preempt, quota_to_reclaim
from sliceway.topology.shape import Shape
from sliceway.view.cluster import ClusterView, JobView, ResourceKind
from sliceway.words import abridged

_NAMED = 3
_FOR_WARNINGS: dict[str, str] = {
    WarningReason.SHARED_CHECKPOINT_FOLDER: (
        "If both jobs save, give one a checkpoint.dir of its own, or each may resume from the other's steps."
    ),
    WarningReason.NO_STORAGE_DRIVER: (
        "Add the bucket's driver to the image (gcsfs for gs://, s3fs for s3://), or mount the bucket, "
        "so that Sliceway can choose the step to resume from."
    ),
    WarningReason.CHECKPOINTS_UNREADABLE: (
        "Check that the job's pods can list checkpoint.dir: its mount, its credentials and its permissions."
    ),
    WarningReason.CHECKPOINTS_NOT_RECOGNISED: (
        "Submit it again with a checkpoint.format or checkpoint.committed that matches what it saves."
    ),
    WarningReason.STEP_BACK: (
        "Find out why the newer checkpoint could not be used. Suspend the job if that work must be recovered."
    ),
    WarningReason.MEMORY_CHECKPOINTS_OFF: (
        "Submit it again with a checkpoint.memory.size that holds three copies of a worker's state, "
        "and that its hosts have room for."
    ),
    WarningReason.SUSPECTED_CORRUPTION: (
        "Have an operator test the hosts that the warning names, and check the loss since that step."
    ),
    WarningReason.EDIT_DEFERRED: "To apply the edit now, suspend and resume the job. It then waits in line.",
    WarningReason.REVISION_REFUSED: "Correct the edit and apply it again, or apply the earlier spec.",
    WarningReason.REVISION_DEFERRED: (
        "Wait, or apply the earlier spec to withdraw the edit. The job runs on as it is meanwhile."
    ),
}


@dataclass(frozen=True, slots=True)
class Remedy:
    """One next step, with the command that takes it if there is one."""

    text: str
    command: str | None = None


def needs_nodes(job: JobView) -> bool:
    """Whether the remedies for this job name hosts or count slices, so that the view must have nodes."""
    return job.status.reason in (Reason.NO_ROOM, Reason.DOES_NOT_FIT, Reason.SHRUNK)


def remedies(view: ClusterView, job: JobView, blockers: list[JobView], own_namespace: str) -> list[Remedy]:
    """Returns next steps for a job. Their commands are to be run in `own_namespace`."""
    name = job.name + ("" if job.namespace == own_namespace else f" -n {job.namespace}")
    # Once a controller has taken a job, only that controller can say that it is invalid.
    if job.status.reason == Reason.INVALID or (job.spec is None and job.status.phase is None):
        return [Remedy("Delete it, correct it and submit it again.", f"kubectl delete msj {name}")]
    if job.status.reason == Reason.NOT_MANAGED:
        command = f"kubectl logs -n {names.SYSTEM_NAMESPACE} deployment/{names.CONTROLLER}"
        return [
            Remedy("Tell an operator before the time that the message gives. The log says more.", command)
        ]
    if job.status.phase is None:
        return [Remedy("Check that the controller is running.", "sliceway doctor")]
    if job.spec is None or job.shape is None:
        return []
    return list(_Adviser(view, job, job.spec, job.shape, blockers, name).advise())


@dataclass(frozen=True, slots=True)
class _Adviser:
    view: ClusterView
    job: JobView
    spec: MultisliceJobSpec
    shape: Shape
    blockers: list[JobView]
    name: str  # with -n if commands need it

    def advise(self) -> Iterator[Remedy]:
        status = self.job.status
        yield from self._for_reason()
        if status.first_failure and status.phase in (Phase.FAILED, Phase.RECOVERING):
            rank = "" if status.first_failure.rank is None else f" --rank {status.first_failure.rank}"
            yield Remedy("Read the output of the first failure.", f"sliceway logs {self.name}{rank}")
        if self.job.finished:
            return
        for warning in status.warnings:
            if warning.reason in _FOR_WARNINGS:
                yield Remedy(_FOR_WARNINGS[warning.reason])
        if status.stragglers:
            yield Remedy(
                "If the slowest host stays slow, have an operator drain it. The job then saves and moves.",
                f"sliceway drain {shlex.quote(status.stragglers[0].host)}",
            )

    def _for_reason(self) -> Iterator[Remedy]:
        queue = self.spec.queue
        match self.job.status.reason:
            case Reason.NO_ROOM:
                yield from self._make_room()
                yield from self._repair()
                yield from self._ask_for_less()
            case Reason.DOES_NOT_FIT:
                yield from self._repair()
                yield from self._other_shapes()
                yield from self._ask_for_less()
            case Reason.PROVISIONING:
                yield Remedy(
                    "Wait for its nodes. An operator can see what the autoscaler has been asked for.",
                    f"kubectl get pods,podtemplates -n {names.SYSTEM_NAMESPACE} -l {names.PLACEHOLDER_LABEL}",
                )
                yield from self._ask_for_less()
            case Reason.AT_LIMIT | Reason.OVER_LIMIT:
                if self.blockers:
                    yield Remedy(f"Wait for the other jobs of queue {queue} to end, or suspend one.")
                yield from self._raise_limit()
                yield from self._change_queue()
            case Reason.QUEUE_UNAVAILABLE:
                yield Remedy(f"Have an operator create or correct queue {queue}, or open it to you.")
                yield from self._change_queue()
            case Reason.RESERVED:
                yield self._backfill()
            case Reason.AWAITING_JOBS:
                yield Remedy("Wait for those jobs to succeed, and submit any that does not exist.")
            case Reason.PREDECESSOR_FAILED:
                yield Remedy(
                    "Correct the job that the message names, then delete both and submit them again."
                )
            case Reason.HELD:
                yield self._lift_hold()
            case Reason.CHECKPOINTS_UNAVAILABLE:
                yield from self._restore_folder()
            case Reason.CHECKPOINT_FOLDER_IN_USE:
                yield Remedy(
                    "Wait for the other job's pods to finish saving and end. If they stay, look at them.",
                    f"kubectl get pods --all-namespaces -o wide -l {names.JOB_LABEL}",
                )
            case Reason.SUSPENDED:
                yield Remedy("Resume it.", f"sliceway resume {self.name}")
            case Reason.COMPILING | Reason.COMPILE_FAILED:
                yield Remedy("Read the compile pod's output.", f"sliceway logs {self.name} --compile")
            case Reason.STARTING | Reason.AGENTS_SILENT:
                selector = f"{names.JOB_LABEL}={self.name}"
                yield Remedy("If this lasts, look at its pods.", f"kubectl get pods -o wide -l {selector}")
            case Reason.SHRUNK:
                yield from self._repair()

    @property
    def _chips(self) -> int:
        return self.shape.chips * (self.spec.min_slices or self.spec.slices)

    def _patch(self, field: str, value: str | int) -> str:
        return f"kubectl patch msj {self.name} --type=merge -p {_as_argument({'spec': {field: value}})}"

    def _queue_status(self, queue: str) -> QueueStatus:
        found = self.view.queues_by_name.get(queue)
        return found.status if found else QueueStatus()

    def _lift_hold(self) -> Remedy:
        if "quota" in (self.job.status.message or "").lower():
            return Remedy(
                "Free some of the namespace's ResourceQuota, or have an operator raise it. "
                "The job is checked again by itself.",
                f"kubectl describe resourcequota -n {self.job.namespace}",
            )
        return Remedy("Correct what the message names. The job is checked again by itself.")

    def _restore_folder(self) -> Iterator[Remedy]:
        folder = self.spec.checkpoint and self.spec.checkpoint.dir
        yield Remedy(
            f"Make {folder or 'the checkpoint folder'} readable from the job's pods: check its mount, its "
            "credentials and its permissions. The job tries again by itself, and uses up no restarts."
        )
        yield Remedy("If its checkpoints are gone for good, submit it again with a new checkpoint.dir.")
        if self.job.chips:
            yield Remedy("To free its chips meanwhile, suspend it.", f"sliceway suspend {self.name}")

    def _make_room(self) -> Iterator[Remedy]:
        family = self.shape.family
        queue = self.spec.queue
        if self.blockers:
            yield Remedy("Wait for the jobs in its way to end, or have their owners suspend them.")
        own = [each.priority for each in self.blockers if each.queue == queue and each.priority is not None]
        if own and self.job.priority is not None and self.job.priority < (least := priority_to_preempt(own)):
            yield Remedy(
                f"With a priority above {least - 1}, it could evict those of its own queue.",
                self._patch("priorityClassName", "CLASS"),
            )
        others = {each.queue for each in self.blockers if each.queue and each.queue != queue}
        borrowers = sorted(each for each in others if self._queue_status(each).borrowed.get(family))
        needed = quota_to_reclaim(self._queue_status(queue).used.get(family, 0), self._chips)
        found = self.view.queues_by_name.get(queue)
        quota = found.rules.quota.get(family, 0) if found and found.rules else 0
        if borrowers and quota < needed:
            yield Remedy(
                f"With a quota of {needed} {family} chips, queue {queue} could reclaim "
                f"the chips borrowed by {', '.join(borrowers)}."
            )

    def _repair(self) -> Iterator[Remedy]:
        domains = (each for each in self.view.domains if each.info.family == self.shape.family)
        hosts = (each for domain in domains if domain.could_give(self.shape) for each in domain.hosts)
        unusable = [
            f"{each.host.name} ({each.unavailability.health})" for each in hosts if each.unavailability
        ]
        if unusable:
            yield Remedy(f"Bring back {abridged(unusable, _NAMED)}.", "sliceway fleet")

    def _other_shapes(self) -> Iterator[Remedy]:
        if ResourceKind.NODES not in self.view.missing:
            present = Counter(each.accelerator(self.view.catalogue) for each in self.view.domains)
            sizes = ", ".join(f"{count} x {name}" for name, count in present.items()) or "no hosts"
            yield Remedy(f"Add nodes, or submit it again for what the fleet has: {sizes}.")

    def _ask_for_less(self) -> Iterator[Remedy]:
        if self.spec.within:
            yield Remedy(f"Submit it again without `within: {self.spec.within}`.")
        fewest = self.spec.min_slices or self.spec.slices
        if fewest > 1 and self.spec.agent == "Enabled":
            yield Remedy(
                "If its program can run on fewer slices, edit the job to set a lower minSlices.",
                self._patch("minSlices", fewest // 2),
            )

    def _raise_limit(self) -> Iterator[Remedy]:
        family = self.shape.family
        if "lendingLimit" in (self.job.status.message or ""):
            yield Remedy(
                f"Have an operator raise that lendingLimit, or the quota of queue {self.spec.queue}."
            )
            return
        for queue, needed in self._limits_in_the_way().items():
            patch = _as_argument({"spec": {"limit": {family: needed}}})
            yield Remedy(
                f"Have an operator raise the limit of queue {queue} to {needed} {family} chips.",
                f"kubectl patch queues.sliceway.dev {shlex.quote(queue)} --type=merge -p {patch}",
            )

    def _limits_in_the_way(self) -> dict[str, int]:
        """Those of its queue and the queues above whose limits are too low, each with the limit needed."""
        family = self.shape.family
        needed: dict[str, int] = {}
        too_low = {}
        queue: str | None = self.spec.queue
        while queue is not None and queue not in needed:
            needed[queue] = self._queue_status(queue).used.get(family, 0) + self._chips
            found = self.view.queues_by_name.get(queue)
            rules = found.rules if found else None
            if rules and rules.limit.get(family, needed[queue]) < needed[queue]:
                too_low[queue] = needed[queue]
            queue = rules.parent if rules else None
        return too_low or {self.spec.queue: needed[self.spec.queue]}

    def _change_queue(self) -> Iterator[Remedy]:
        open_to_it = [
            name
            for name, queue in self.view.queues_by_name.items()
            if name != self.spec.queue
            and queue.rules
            and queue.rules.admits(self.job.namespace)
            and queue.rules.can_hold(self.shape.family, self._chips)
        ]
        if open_to_it:
            first = next((name for name in open_to_it if name != names.DEFAULT_QUEUE), open_to_it[0])
            yield Remedy(
                f"Move it to a queue that is open to it: {', '.join(open_to_it[:10])}.",
                self._patch("queue", first),
            )

    def _backfill(self) -> Remedy:
        start = next((each.status.expected_start for each in self.blockers), None)
        if start and (minutes := int(names.parse_time(start) - self.view.now) // 60 - 5) > 0:
            limit = exact_duration(min(60 * minutes, MAX_DURATION))
            return Remedy(
                f"If {limit} is enough for it, that timeLimit lets it pass.", self._patch("timeLimit", limit)
            )
        return Remedy("Wait for the job ahead of it to start, or have its owner suspend it.")


def _as_argument(patch: object) -> str:
    return shlex.quote(json.dumps(patch))
