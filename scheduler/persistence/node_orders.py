"""Storing a job's order for nodes, so that a new leader neither repeats its requests nor loses them."""

from sliceway.scheduler.capacity import orders
from sliceway.scheduler.model.capacity import NodeOrder, NodeRequest
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.persistence.schema import NodeOrderRecord, NodeRequestRecord, Record
from sliceway.scheduler.state import State


def add_to(record: Record, job: Job, order: NodeOrder) -> None:
    """Held slices are stored apart from spares, since a release that knows no orders refuses those."""
    record.nodes = NodeOrderRecord(
        since=order.since,
        requests=[
            NodeRequestRecord(each.id, each.source.key, each.source.method, each.near)
            for each in order.requests.values()
        ],
        deadlines={source.key: when for source, when in order.deadlines.items()},
        declined=[source.key for source in order.declined],
        exhausted=[source.key for source in order.exhausted],
        unmatched=order.unmatched,
        refusal=order.refusal,
    )
    if not job.slices:
        record.nodes.held, record.spares = record.spares, []


def restore(state: State, job: Job, saved: NodeOrderRecord) -> None:
    """Requests to an entry of `capacity` that has been edited or removed since are dropped."""
    by_key = {source.key: source for source in state.policy.capacity}
    order = orders.begin(state, job, saved.since, len(job.slices) + len(job.spares))
    order.deadlines = {by_key[key]: when for key, when in saved.deadlines.items() if key in by_key}
    order.declined = {by_key[key]: None for key in saved.declined if key in by_key}
    order.exhausted = {by_key[key]: None for key in saved.exhausted if key in by_key}
    order.refusal = saved.refusal
    for each in saved.requests:
        if (source := by_key.get(each.source)) in order.deadlines and each.id not in order.requests:
            orders.add_request(state, job, order, NodeRequest(each.id, source, each.near))
    order.unmatched = min(saved.unmatched, len(order.requests))
    orders.announce(state, job)
    state.to_admit[job.family] = None
