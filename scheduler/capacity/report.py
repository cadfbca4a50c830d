"""What drivers and users are told of a job's order for nodes."""

from collections import Counter
from dataclasses import dataclass

from sliceway.api.names import format_time
from sliceway.scheduler.capacity import sources
from sliceway.scheduler.model.capacity import NodeRequest
from sliceway.scheduler.model.slices import SliceView, views_of
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.state import State


@dataclass(frozen=True, slots=True)
class NodesWanted:
    """All that should exist for a job: requests to providers, and guards against scale-down."""

    requests: tuple[NodeRequest, ...] = ()
    held: tuple[SliceView, ...] = ()  # slices that it has booked, and that have none of its pods


NOTHING = NodesWanted()


def wanted(state: State, job: Job) -> NodesWanted:
    order = state.provisioning.order_of(job) if job.awaits_nodes and not job.finished else None
    if order is None:
        return NOTHING
    return NodesWanted(tuple(order.requests.values()), () if job.slices else views_of(job.spares))


def progress(state: State, job: Job) -> str:
    """What the job has asked for, since when, and what the provider says. Empty if it is not asking."""
    order = state.provisioning.order_of(job)
    if order is None or not order.requests:
        return ""
    counts = Counter(each.source for each in order.requests.values())
    asked = " and ".join(f"{source.title} for {count}" for source, count in counts.items())
    deadline = min(order.deadlines[source] for source in counts)
    parts = [f"asking {asked} since {format_time(order.since)}, until {format_time(deadline)}"]
    if order.refusal:
        parts.append(order.refusal)
    if order.news:
        parts.append(f"the provider says: {order.news}")
    return "; ".join(parts)


def obstacle(state: State, job: Job) -> str:
    """Why a job that lacks slices is not asking for them. Empty if `capacity` has none of its family."""
    if back_off := state.provisioning.back_off_of(job, state.now):
        return f"{back_off.refusal or 'no nodes came'}; it asks again at {format_time(back_off.until)}"
    if not any(each.shape.family == job.family for each in state.policy.capacity):
        return ""
    suitable = sources.open_to(state, job)
    if not suitable:
        holds = ", has room for it in one domain," if job.spec.within == "domain" else ""
        return f"no entry of capacity has its shape{holds} and suits its node selector"
    room = sum(sources.room(state, each, job.spec.shape) for each in suitable)
    return f"maxSlices lets capacity add {room} more"
