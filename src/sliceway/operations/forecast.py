"""When a new job would start, found by running the scheduler forward from the cluster's present state.

The core is rebuilt from the jobs' records, as by a new leader. It is then told that everything it orders
happens at once, and that each job runs until its time limit. Nothing is written to the cluster.
"""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from sliceway.api.errors import InputError, SlicewayError, quoted
from sliceway.api.job import MultisliceJobSpec
from sliceway.controller.config import Config
from sliceway.kube.client import ApiError, Client
from sliceway.operations import configuration
from sliceway.render import resolved_job
from sliceway.render.admitted_pod import read_pod
from sliceway.scheduler import JobError, JobSpec, Reason, Scheduler, Stage, decode_record, job_spec
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.view import cluster as views
from sliceway.view.cluster import ClusterView, ResourceKind

_NEW = "the new job"  # its id in the core; the others' ids are namespace/name
_MOST_INSTANTS = 10_000
# Waiting does not cure these.
_LASTING = (Reason.HELD, Reason.QUEUE_UNAVAILABLE, Reason.OVER_LIMIT, Reason.DOES_NOT_FIT)


@dataclass(frozen=True, slots=True)
class Forecast:
    """What would become of a job that was submitted now."""

    wait: float | None  # seconds until it has chips; None if no time limit settles that
    slices: int = 0  # how many it would start with
    evicts: tuple[str, ...] = ()  # the jobs that would lose chips to it, as namespace/name
    why: str = ""  # the scheduler's explanation, if it would wait
    is_possible: bool = True  # false if it cannot start until an operator changes something
    chips_ahead: int = 0  # that the jobs already waiting for this family ask for


@dataclass(frozen=True, slots=True)
class ClusterState:
    """All that a forecast is made from."""

    view: ClusterView
    config: Config


async def read_state(client: Client, namespace: str) -> ClusterState:
    """Raises SlicewayError if the user may not see enough of the cluster for a true answer."""
    view = await views.read(client, namespace)
    for kind in (ResourceKind.NODES, ResourceKind.JOBS, ResourceKind.QUEUES):
        if kind in view.missing:
            raise SlicewayError(view.missing[kind])
    config = None
    with suppress(ApiError, InputError):
        config = await configuration.in_cluster(client)
    return ClusterState(view, config or Config())


def forecast(state: ClusterState, namespace: str, name: str, spec: MultisliceJobSpec) -> Forecast:
    view = state.view
    try:
        new = _core_spec(view, namespace, name, spec.model_copy(update={"suspend": False, "cancel": False}))
    except InputError as error:
        return Forecast(None, why=str(error), is_possible=False)
    future = _Future(Scheduler(state.config.settings(), state.config.policy()), view.now)
    try:
        _rebuild(future, view)
        future.tell([ev.Submitted(_NEW, new)])
        first = future.core.explain(_NEW, view.now)
        has_started = future.run_until_admitted()
    except JobError as error:
        raise SlicewayError(f"the scheduler cannot go on from the record of job {error.job}") from None

    job = future.core.job(_NEW, future.now)
    if job and has_started:
        wait = future.now - view.now
        return Forecast(wait, len(job.slices), tuple(future.victims), first.message if wait else "")
    ahead = sum(
        each.spec.slices * each.shape.chips
        for each in view.jobs
        if each.waiting and each.spec and each.shape and each.shape.family == new.shape.family
    )
    return Forecast(None, why=first.message, is_possible=first.reason not in _LASTING, chips_ahead=ahead)


def _core_spec(view: ClusterView, namespace: str, name: str, spec: MultisliceJobSpec) -> JobSpec:
    """The pod is taken as its template gives it: only the controller knows what admission adds."""
    job = resolved_job.resolve("", namespace, name, spec, view.catalogue)
    selector = {**job.selectors, **job.template.spec.get("nodeSelector", {})}
    pod = read_pod(job.template.spec | {"nodeSelector": selector}, job.family.resource, job.shape.hosts)
    priority_class = spec.priority_class_name or job.template.priority_class
    priority = view.priorities.value(priority_class)
    if priority is None and ResourceKind.PRIORITIES not in view.missing:
        raise InputError(f"the PriorityClass {quoted(priority_class)} does not exist")
    return job_spec(
        name,
        spec,
        view.catalogue,
        namespace=namespace,
        priority=priority or 0,
        preempts=view.priorities.preempts(priority_class),
        constraints=pod.constraints,
    )


def _rebuild(future: "_Future", view: ClusterView) -> None:
    future.tell(ev.HostChanged(each.host) for each in view.hosts.values())
    future.tell(ev.QueueChanged(queue.rules) for queue in view.queues if queue.rules)
    records = []
    arrivals: list[ev.Event] = []
    for job in view.jobs:
        if job.spec is None or job.finished:
            continue
        spec = _spec_of_existing(view, job, job.spec)
        if spec and job.record and job.status.placement:
            records.append((job.key, spec, decode_record(job.status.placement)))
        elif spec:
            arrivals.append(ev.Submitted(job.key, spec, created_at=job.created_at))
        if spec and job.status.reason == Reason.HELD:
            arrivals.append(ev.AdmissionGated(job.key, job.status.message or "held"))
    actions = future.core.take_over(records, future.now)
    future.tell(arrivals, after=actions)


def _spec_of_existing(view: ClusterView, job: views.JobView, spec: MultisliceJobSpec) -> JobSpec | None:
    """A job whose PriorityClass has gone still holds its chips."""
    with suppress(InputError):
        return _core_spec(view, job.namespace, job.name, spec)
    with suppress(InputError):
        return job_spec(job.name, spec, view.catalogue, namespace=job.namespace)
    return None


class _Future:
    """Drives the core through a future with no faults, in which pods start, save and end in no time."""

    def __init__(self, core: Scheduler, now: float) -> None:
        self.core = core
        self.now = now
        self.victims: dict[str, None] = {}

    def tell(self, events: Iterable[ev.Event], after: Iterable[act.Action] = ()) -> None:
        """Passes on the events, and answers the core's actions until it has no more."""
        actions = deque(after)
        for event in events:
            actions += self.core.handle(event, self.now)
        while actions or (actions := deque(self.core.advance(self.now) or self.core.decide(self.now))):
            for answer in self._answers(actions.popleft()):
                actions += self.core.handle(answer, self.now)

    def run_until_admitted(self) -> bool:
        for _ in range(_MOST_INSTANTS):
            if self.core.stage(_NEW) is Stage.RUNNING:
                return True
            if (deadline := self.core.next_deadline()) is None:
                break
            self.now = max(self.now, deadline)
            self.tell([])
        return False

    def _answers(self, action: act.Action) -> list[ev.Event]:
        match action:
            case act.Compile(job, slices):
                return [ev.Compiled(job, slices)]
            case act.Launch(job, slices):
                return [ev.SliceReady(job, each.id) for each in slices]
            case act.Release(job, slices) | act.Abandon(job, slices):
                return [ev.SliceGone(job, each.id) for each in slices]
            case act.ListCheckpoints(job, attempt):
                known = self.core.job(job, self.now)
                steps = (known.checkpoint_step,) if known and known.checkpoint_step is not None else ()
                return [ev.CheckpointsListed(job, attempt, steps)]
            case act.Start(job, attempt):
                return [ev.Progressed(job, attempt, self._next_step(job), steady=True)]
            case act.Save(job, attempt):
                return [ev.Saved(job, attempt, self._next_step(job))]
            case act.Stop(job, attempt):
                return [ev.Stopped(job, attempt)]
            case act.EvictReplica(replica):
                return [ev.ReplicaGone(replica)]
            case act.Evict(job, preemptor) | act.Shrink(job, preemptor) if preemptor == _NEW:
                self.victims[job] = None
        return []

    def _next_step(self, job: str) -> int:
        known = self.core.job(job, self.now)
        return max(known.step or 0, known.checkpoint_step or 0) + 1 if known else 1
