"""A job's order for nodes, from its first request to its end. `demand.py` decides what it should ask for.

A queued job holds the slices that come early as its spares. They are booked and charged like any others,
and can be taken from it as any spare can. They get no worker pods.
"""

from collections import Counter

from sliceway import backoff
from sliceway.api.durations import format_duration
from sliceway.scheduler.actions import ProvisionNodes
from sliceway.scheduler.capacity import sources
from sliceway.scheduler.events import ProviderAnswered
from sliceway.scheduler.lifecycle import allocation
from sliceway.scheduler.model.capacity import Answer, BackOff, CapacitySource, Method, NodeOrder, NodeRequest
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.ledger import Activity
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.placement.select import Site
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer

FIRST_BACK_OFF_SECONDS = 60
LONGEST_BACK_OFF_SECONDS = 1800
LONGEST_NEWS = 500


def begin(state: State, job: Job, since: float, has: int) -> NodeOrder:
    order = NodeOrder(since, job.queue, bool(job.slices), quota_key(job), had=has)
    state.provisioning.orders.setdefault(job.family, {})[job] = order
    job.awaits_nodes = True
    _requeue(state, job)
    return order


def quota_key(job: Job) -> tuple[object, ...]:
    return job.spec.namespace, job.spec.quota_usage


def ask(state: State, job: Job, order: NodeOrder, source: CapacitySource) -> None:
    """Ask the source for one more slice. Its timeout runs from the first such request of the order."""
    held = job.slices + job.spares
    near = held[0].hosts[0] if held and job.spec.within else ""
    add_request(state, job, order, NodeRequest(job.next_slice, source, near))
    job.next_slice += 1
    wake_at(state, job.family, order.deadlines.setdefault(source, state.now + source.timeout))


def add_request(state: State, job: Job, order: NodeOrder, request: NodeRequest) -> None:
    order.requests[request.id] = request
    _count(state, job, order, request, 1)


def withdraw(state: State, job: Job, order: NodeOrder, request: NodeRequest) -> None:
    del order.requests[request.id]
    order.provisioned.pop(request.id, None)
    order.unmatched = min(order.unmatched, len(order.requests))
    _count(state, job, order, request, -1)
    state.to_admit[job.family] = None


def withdraw_from(state: State, job: Job, order: NodeOrder, source: CapacitySource) -> None:
    for request in [each for each in order.requests.values() if each.source is source]:
        withdraw(state, job, order, request)


def hold(state: State, job: Job, sites: list[Site]) -> None:
    """Book these slices for a queued job, whose time counts as starting from now on."""
    job.spares += allocation.take(state, job, sites)
    if job.started_at is None:
        job.started_at = state.now
    job.ledger.switch(Activity.STARTING, state.now)
    _requeue(state, job)
    announce(state, job)


def note_arrivals(state: State, job: Job, order: NodeOrder, has: int) -> None:
    """The job now `has` so many slices. Withdraw one request for each that it has gained.

    A node does not say which request it answers. Placeholder pods are all alike, but a ProvisioningRequest
    has a place in its provider's queue, so only one that says Provisioned is withdrawn. That may be another
    job's, whose nodes this job has taken by being ahead of it. The other job then asks again.
    """
    gained = has - order.had
    order.had = has
    for _ in range(min(gained, order.coming)):
        pods = [each for each in order.requests.values() if each.source.method is Method.PENDING_PODS]
        if order.provisioned:
            withdraw(state, job, order, order.requests[next(iter(order.provisioned))])
        elif pods:
            withdraw(state, job, order, pods[-1])
        elif not _withdraw_anothers(state, job):
            order.unmatched += 1


def _withdraw_anothers(state: State, job: Job) -> bool:
    for other, order in state.provisioning.orders[job.family].items():
        if order.provisioned and other.request is job.request and isinstance(other, Job):
            withdraw(state, other, order, order.requests[next(iter(order.provisioned))])
            return True
    return False


def answered(state: State, job: Job, event: ProviderAnswered) -> None:
    order = state.provisioning.order_of(job)
    if order is None or (request := order.requests.get(event.request)) is None:
        return
    source = request.source
    order.news = event.reason[:LONGEST_NEWS] or order.news
    match event.answer:
        case Answer.PROVISIONED if order.unmatched:
            order.unmatched -= 1
            withdraw(state, job, order, request)
        case Answer.PROVISIONED:
            order.provisioned[request.id] = None
        case Answer.DECLINED:
            # With nowhere else to ask, the request stays, because the provider keeps trying.
            order.declined[source] = None
            others = [each for each in sources.open_to(state, job) if each not in order.declined]
            if any(sources.room(state, each, job.spec.shape) for each in others):
                _note_refusal(order, f"{source.title} refused")
                withdraw(state, job, order, request)
        case Answer.FAILED:
            order.exhausted[source] = None
            _note_refusal(order, f"{source.title} refused")
            withdraw(state, job, order, request)


def _note_refusal(order: NodeOrder, what: str) -> None:
    order.refusal = f"{what} ({order.news})" if order.news else what
    order.news = ""


def end(state: State, job: Job, *, failed: bool = False) -> None:
    """Withdraw the job's requests, and free the slices that it holds while queued."""
    order = state.provisioning.orders[job.family].pop(job)
    for request in list(order.requests.values()):
        withdraw(state, job, order, request)
    if failed:
        _back_off(state, job, order)
    job.awaits_nodes = False
    if job.stage in (Stage.QUEUED, Stage.COMPILING):
        held, job.spares = job.spares, []
        allocation.release(state, job, held)
        if job.ledger.activity is Activity.STARTING:
            job.ledger.switch(Activity.QUEUED, state.now)
        was_pending = job in state.pending
        state.pending.leave(job)
        allocation.adopt_queue(state, job)
        if was_pending and state.quotas.refusal(job, job.queue) is None:
            state.pending.join(job)
    announce(state, job)


def succeed(state: State, job: Job) -> None:
    end(state, job)
    state.provisioning.back_offs.get(job.family, {}).pop(job.request, None)


def _back_off(state: State, job: Job, order: NodeOrder) -> None:
    """Jobs that give up at about the same time count as one failure. No pause is longer than a timeout."""
    if state.provisioning.back_off_of(job, state.now):
        return
    back_offs = state.provisioning.back_offs.setdefault(job.family, {})
    failures = back_offs[job.request].failures + 1 if job.request in back_offs else 1
    pause = backoff.delay(failures, FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS)
    until = state.now + min(pause, max(each.timeout for each in order.exhausted))
    back_offs[job.request] = BackOff(failures, until, order.refusal)
    state.provisioning.version += 1
    wake_at(state, job.family, until)


def review(state: State, family: str) -> None:
    """Before an admission cycle: count what is rented, end unwanted orders, and apply the timeouts."""
    books = state.quotas.family(family)
    books.root.rented = sources.rented_chips(state, family) if books.keepers else 0
    provisioning = state.provisioning
    for job, order in list(provisioning.orders.get(family, {}).items()):
        assert isinstance(job, Job)
        queue = job.queue if job.slices else job.spec.queue
        if job not in state.pending or queue != order.queue or bool(job.slices) != order.has_gang:
            end(state, job)
            continue
        if not job.slices:
            job.ledger.switch(Activity.STARTING if job.spares else Activity.QUEUED, state.now)
        for source, deadline in list(order.deadlines.items()):
            if deadline > state.now:
                wake_at(state, family, deadline)
            else:
                _time_out(state, job, order, source)

    back_offs = provisioning.back_offs.get(family, {})
    in_use = {job.request for job in provisioning.orders.get(family, {})} if back_offs else ()
    for request, back_off in list(back_offs.items()):
        if back_off.until > state.now:
            wake_at(state, family, back_off.until)
        elif back_off.until + LONGEST_BACK_OFF_SECONDS < state.now and request not in in_use:
            del back_offs[request]


def _time_out(state: State, job: Job, order: NodeOrder, source: CapacitySource) -> None:
    del order.deadlines[source]
    order.exhausted[source] = None
    if any(each.source is source for each in order.requests.values()):
        _note_refusal(order, f"{source.title} gave no whole slice within {format_duration(source.timeout)}")
        withdraw_from(state, job, order, source)


def wake_at(state: State, family: str, when: float) -> None:
    """Have the family reviewed by this time."""
    earlier = state.timers.get(Timer.CAPACITY, family)
    if earlier is None or when < earlier:
        state.timers.set(Timer.CAPACITY, family, when)


def wake(state: State, family: str) -> None:
    state.to_admit[family] = None
    state.provisioning.version += 1


def announce(state: State, job: Job) -> None:
    state.changed[job.id] = None
    action = ProvisionNodes(job.id)
    if not state.actions or state.actions[-1] != action:
        state.actions.append(action)


def _count(state: State, job: Job, order: NodeOrder, request: NodeRequest, sign: int) -> None:
    provisioning = state.provisioning
    chips = sign * job.spec.shape.chips
    provisioning.chips_by_source += Counter({request.source: chips})
    provisioning.chips_by_queue += Counter({(order.queue, job.family): chips})
    provisioning.slices_by_quota += Counter({order.quota_key: sign})
    announce(state, job)


def _requeue(state: State, job: Job) -> None:
    """What the job waits for has changed, and with that its place among the pending workloads."""
    if job in state.pending:
        state.pending.join(job)
