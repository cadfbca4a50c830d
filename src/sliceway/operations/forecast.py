"""What would become of jobs that were submitted now. Nothing is written to the cluster.

The core is rebuilt from the jobs' records, as by a new leader, and `scheduler/forecast.py` runs it forward.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sliceway.api.errors import InputError, SlicewayError, quoted
from sliceway.api.job import MultisliceJobSpec
from sliceway.controller.config import Config
from sliceway.kube.client import ApiError, Client
from sliceway.operations import configuration, replicas
from sliceway.render import platforms, resolved_job
from sliceway.render.admitted_pod import read_pod
from sliceway.scheduler import Forecast, JobError, JobSpec, Present, Reason, decode_record, job_spec
from sliceway.scheduler import events as ev
from sliceway.view import cluster as views
from sliceway.view.cluster import ClusterView, ResourceKind

# Waiting does not cure these.
_LASTING = (
    Reason.HELD,
    Reason.QUEUE_UNAVAILABLE,
    Reason.OVER_LIMIT,
    Reason.DOES_NOT_FIT,
    Reason.PREDECESSOR_FAILED,
    Reason.INVALID,
)


@dataclass(frozen=True, slots=True)
class NewJob:
    """A job that does not exist in this cluster yet."""

    namespace: str
    name: str
    spec: MultisliceJobSpec


@dataclass(frozen=True, slots=True)
class Estimate:
    """What would become of one job."""

    wait: float | None  # seconds until it has chips; None if no time limit settles that
    slices: int = 0  # how many it would start with
    evicts: tuple[str, ...] = ()  # the jobs and replicas that would lose chips to it, as namespace/name
    why: str = ""  # the scheduler's explanation, if it would wait
    is_possible: bool = True  # false if it cannot start until an operator changes something
    rents: bool = False  # it would ask for nodes
    chips_ahead: int = 0  # that the jobs already waiting for this family ask for


@dataclass(frozen=True, slots=True)
class ClusterState:
    """All that an estimate is made from."""

    view: ClusterView
    config: Config | None  # None if the user may not read it


async def read_state(client: Client, namespace: str) -> ClusterState:
    """Raises SlicewayError if the user may not see enough of the cluster for a true answer."""
    view = await views.read(client, namespace)
    for kind in (ResourceKind.NODES, ResourceKind.JOBS, ResourceKind.QUEUES):
        if kind in view.missing:
            raise SlicewayError(view.missing[kind])
    config = None
    with suppress(ApiError, InputError):
        config = await configuration.in_cluster(client)
    return ClusterState(view, config)


def estimate(state: ClusterState, jobs: Sequence[NewJob]) -> list[Estimate]:
    """One for each job, as if they were all submitted now, in this order."""
    view = state.view
    refused: dict[str, Estimate] = {}
    specs: dict[str, JobSpec] = {}
    ids = [f"new job {index}" for index in range(len(jobs))]  # the others' ids are namespace/name
    for job_id, job in zip(ids, jobs, strict=True):
        wished = job.spec.model_copy(update={"suspend": False, "cancel": False})
        try:
            specs[job_id] = _core_spec(state, job.namespace, job.name, wished)
        except InputError as error:
            refused[job_id] = Estimate(None, why=str(error), is_possible=False)
    try:
        found = dict(_look_ahead(view, _present(state, specs), specs))
    except JobError as error:
        raise SlicewayError(f"the scheduler cannot go on from the record of job {error.job}") from None
    return [refused.get(job_id) or found[job_id] for job_id in ids]


def assumptions(state: ClusterState) -> list[str]:
    """What an estimate takes for granted."""
    view = state.view
    endless = sum(1 for job in view.jobs if not job.finished and job.spec and job.spec.time_limit is None)
    serving = sum(each.count("Ready", "Starting", "Waiting") for each in view.services)
    found = [
        "each job runs until its timeLimit, and then succeeds",
        f"the jobs with no timeLimit ({endless}) never end" if endless else "",
        "no host fails, and no other job is submitted",
        f"serving keeps its present replicas ({serving}), and no disruption budget stops an eviction"
        if serving
        else "",
        "serving pods that you may not list hold no chips" if ResourceKind.SERVING in view.missing else "",
        "pods of other schedulers hold no chips",
        "programs compile, start, save and stop in no time",
        "no ResourceQuota, admission webhook or past use of a queue changes the order",
        "the controller has its default settings, since they cannot be read" if state.config is None else "",
    ]
    return [each for each in found if each]


def _look_ahead(
    view: ClusterView, present: Present, new: dict[str, JobSpec]
) -> Iterator[tuple[str, Estimate]]:
    forecast = Forecast(present)
    deque(forecast.begin(), maxlen=0)
    first = {job: forecast.core.explain(job, view.now) for job in new}
    renting = {job for job in new if first[job].reason is Reason.PROVISIONING}
    deque(forecast.run(job for job in new if job not in renting), maxlen=0)

    for job, spec in new.items():
        why = first[job]
        if job in forecast.starts:
            wait = forecast.starts[job] - view.now
            victims = tuple(replicas.title(each) for each in forecast.victims.get(job, ()) if each not in new)
            yield job, Estimate(wait, forecast.sizes[job], victims, why.message if wait else "")
        else:
            unknown = Estimate(None, why=why.message, rents=job in renting, chips_ahead=_ahead(view, spec))
            yield job, replace(unknown, is_possible=why.reason not in _LASTING)


def _ahead(view: ClusterView, new: JobSpec) -> int:
    return sum(
        each.spec.slices * each.shape.chips
        for each in view.jobs
        if each.waiting and each.spec and each.shape and each.shape.family == new.shape.family
    )


def _core_spec(state: ClusterState, namespace: str, name: str, spec: MultisliceJobSpec) -> JobSpec:
    """The pod is taken as its template gives it: only the controller knows what admission adds."""
    view = state.view
    job = resolved_job.resolve("", namespace, name, spec, view.catalogue)
    selector = {**job.selectors, **job.template.spec.get("nodeSelector", {})}
    tolerations = [*job.template.spec.get("tolerations", []), *platforms.tolerations(job.family)]
    tolerations += state.config.rented_tolerations(job.family) if state.config else []
    placed = job.template.spec | {"nodeSelector": selector, "tolerations": tolerations}
    pod = read_pod(placed, job.family.resource, job.shape.hosts)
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


def _present(state: ClusterState, new: dict[str, JobSpec]) -> Present:
    view = state.view
    config = state.config or Config()
    records = []
    events: list[ev.Event] = [*replicas.events(view)]
    awaited = {f"{spec.namespace}/{name}" for spec in new.values() for name in spec.after}
    for job in view.jobs:
        if job.finished and not (job.record and job.key in awaited):
            continue
        if job.spec is None or (spec := _spec_of_existing(state, job, job.spec)) is None:
            continue
        if job.record and job.status.placement:
            records.append((job.key, spec, decode_record(job.status.placement)))
        else:
            events.append(ev.Submitted(job.key, spec, created_at=job.created_at))
        if job.status.reason == Reason.HELD:
            events.append(ev.AdmissionGated(job.key, job.status.message or "held"))
    return Present(
        now=view.now,
        settings=config.settings(),
        policy=config.policy(),
        hosts=[each.host for each in view.hosts.values()],
        queues=[queue.rules for queue in view.queues if queue.rules],
        records=records,
        events=[*events, *(ev.Submitted(job, spec) for job, spec in new.items())],
    )


def _spec_of_existing(state: ClusterState, job: views.JobView, spec: MultisliceJobSpec) -> JobSpec | None:
    """A job whose PriorityClass has gone still holds its chips."""
    with suppress(InputError):
        return _core_spec(state, job.namespace, job.name, spec)
    with suppress(InputError):
        return job_spec(job.name, spec, state.view.catalogue, namespace=job.namespace)
    return None
