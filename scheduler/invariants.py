"""What must hold after every decision, worked out afresh from the jobs rather than from the books."""

import math
from collections import Counter
from typing import Protocol

from sliceway.scheduler.model.job import Job
from sliceway.scheduler.model.slices import Slice, SlicePhase
from sliceway.scheduler.model.stages import WITH_WORKERS, Stage
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer
from sliceway.topology import carving
from sliceway.topology.host import Health


class InvariantError(AssertionError):
    pass


class _HasState(Protocol):
    state: State


def check(scheduler: _HasState, now: float) -> None:
    check_state(scheduler.state, now)


def check_state(state: State, now: float) -> None:
    live = [job for job in state.jobs.values() if job.owned or not job.finished or job.finished_at == now]
    _check_owners(state, live)
    for job in live:
        _check_gang(state, job)
        _check_deadline(state, job)
        end = now if job.finished_at is None else job.finished_at
        total, wall = sum(job.ledger.totals(now).values()), end - job.submitted_at
        _require(
            math.isclose(total, wall, abs_tol=1e-3), f"{job.title}: its ledger has {total} s of {wall} s"
        )


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise InvariantError(otherwise)


def _check_owners(state: State, jobs: list[Job]) -> None:
    booked, occupied, used = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
    for job in jobs:
        for slice_ in job.owned.values():
            chips = dict.fromkeys(slice_.hosts, slice_.chips_per_host)
            if slice_.booked:
                booked.update(chips)
                used[job.spec.queue, job.family] += job.spec.shape.chips
            if slice_.pods is not SlicePhase.NONE:
                occupied.update(chips)
    for what, counted in (("booked", booked), ("occupied", occupied)):
        books = Counter[str]()
        for domain in state.fleet.domains.values():
            books.update(getattr(domain, what))
        _require(books == counted, f"the fleet's {what} chips differ from the jobs'")
        for name, chips_held in counted.items():
            host = state.fleet.hosts.get(name)
            _require(not host or chips_held <= host.domain.chips_per_host, f"{name} has chips {what} twice")
    for (queue, family), total in used.items():
        _require(state.accounts.get(queue, family).used == total, f"queue {queue}'s use of {family} is wrong")


def _check_gang(state: State, job: Job) -> None:
    held = {*job.slices, *job.spares, *job.leaving}
    _require(held == set(job.owned.values()), f"{job.title} has lost track of a slice")
    if job.stage not in WITH_WORKERS and job.stage is not Stage.LAUNCHING:
        _require(not job.slices and not job.spares, f"{job.title} holds chips while {job.stage}")
    if job.stage not in (Stage.LAUNCHING, Stage.RUNNING):
        return
    _require(job.spec.fewest_slices <= len(job.slices) <= job.spec.slices, f"{job.title} has part of a gang")
    groups = {job.request.group_of(state.fleet.domains[slice_.domain].info) for slice_ in job.slices}
    _require(len(groups) == 1, f"{job.title} is not within one {job.spec.within}")
    for slice_ in job.slices:
        _require(
            slice_.booked and _is_legal(state, job, slice_), f"{job.title} has an illegal slice: {slice_}"
        )
        _require(
            job.stage is Stage.LAUNCHING or slice_.pods is SlicePhase.READY, f"{job.title} runs without pods"
        )


def _is_legal(state: State, job: Job, slice_: Slice) -> bool:
    domain, hosts = state.fleet.domains[slice_.domain], set(slice_.hosts)
    if any(host not in domain.hosts or domain.hosts[host].health is Health.FAILED for host in hosts):
        return False
    layout = carving.layout(domain.info, domain.ranked, job.spec.shape)
    units = [unit for unit in layout.units if hosts.issuperset(unit)]
    return len(units) == layout.units_per_slice and sum(map(len, units)) == len(slice_.hosts)


_DEADLINES = {
    Stage.COMPILING: (Timer.COMPILE,),
    Stage.SAVING: (Timer.SAVE,),
    Stage.STOPPING: (Timer.STOP, Timer.SETTLE),
    Stage.LAUNCHING: (Timer.LAUNCH,),
}


def _check_deadline(state: State, job: Job) -> None:
    if job.stage is Stage.LAUNCHING and job.held_since is None:
        # It waits for other pods to go, and their jobs have the deadlines.
        domains = [state.fleet.domains[slice_.domain] for slice_ in job.slices]
        leaving = job.leaving or any(not other.booked for domain in domains for other in domain.slices)
        _require(leaving, f"{job.title} waits for chips that nobody is leaving")
    elif timers := _DEADLINES.get(job.stage):
        running = any(state.timers.get(timer, job.id) is not None for timer in timers)
        _require(running, f"{job.title} is {job.stage} with no deadline")
