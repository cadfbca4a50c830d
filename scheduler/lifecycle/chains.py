"""Jobs that wait for others of their namespace to succeed: `spec.after`.

A job remembers only the names that it still waits for, so a predecessor that has succeeded may be deleted.
An outcome is noted at once, and acted on through a timer, so that a long chain fails without recursion.
"""

from sliceway.scheduler.actions import PredecessorEnded
from sliceway.scheduler.model.reasons import Reason
from sliceway.scheduler.model.training.failures import FailureReason
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import Stage
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer

NAMED_IN_A_CYCLE = 10


def join(state: State, job: Job) -> None:
    """Make the job known by its name, and to the names that it waits for."""
    chains = state.chains
    chains.by_title[job.title] = job
    for follower in chains.followers.get(job.title, ()):
        state.changed[follower.id] = None
    if not job.finished:
        for name in job.awaited:
            chains.followers.setdefault(_title(job, name), {})[job] = None


def catch_up(state: State, job: Job) -> None:
    """Take note of the predecessors that ended before the core knew the job."""
    for name in list(job.awaited):
        other = predecessor(state, job, name)
        if other and other.finished and not job.finished:
            _note_outcome(state, job, other)


def refuse_cycle(state: State, job: Job) -> None:
    """Fail the jobs that would wait for each other for ever, now that this one is among them."""
    if not job.awaited or job.title not in state.chains.followers:
        return
    cycle = _cycle_through(state, job)
    for at, member in enumerate(cycle):
        names = [
            cycle[(at + step) % len(cycle)].spec.name for step in range(min(len(cycle), NAMED_IN_A_CYCLE))
        ]
        path = " after ".join([*names, *(["..."] if len(cycle) > len(names) else []), member.spec.name])
        member.ending = member.ending or FailureReason(Reason.INVALID, f"spec.after makes a cycle: {path}")
        state.after(0, Timer.AFTER, member)


def note_finished(state: State, job: Job) -> None:
    chains = state.chains
    for name in job.awaited:
        _stop_following(state, job, _title(job, name))
    if job.title in chains.followers and chains.by_title.get(job.title) is job:
        for follower in list(chains.followers[job.title]):
            _note_outcome(state, follower, job)
            state.actions.append(PredecessorEnded(follower.id, job.id))
            state.after(0, Timer.AFTER, follower)


def note_deleted(state: State, job: Job) -> None:
    if state.chains.by_title.get(job.title) is job:
        del state.chains.by_title[job.title]


def predecessor(state: State, job: Job, name: str) -> Job | None:
    return state.chains.by_title.get(_title(job, name))


def _title(job: Job, name: str) -> str:
    return f"{job.spec.namespace}/{name}"


def _note_outcome(state: State, job: Job, other: Job) -> None:
    _stop_following(state, job, other.title)
    state.changed[job.id] = None
    if other.stage is Stage.SUCCEEDED:
        job.awaited = tuple(name for name in job.awaited if name != other.spec.name)
        return
    how = "was deleted" if other.deleted else "failed" if other.stage is Stage.FAILED else "was cancelled"
    message = f"it was to run after {other.spec.name}, which {how}"
    job.ending = job.ending or FailureReason(Reason.PREDECESSOR_FAILED, message)


def _stop_following(state: State, job: Job, title: str) -> None:
    if followers := state.chains.followers.get(title):
        followers.pop(job, None)
        if not followers:
            del state.chains.followers[title]


def _cycle_through(state: State, first: Job) -> list[Job]:
    """Jobs of which each waits for the next, and the last for `first`. Empty if there are none."""
    waited_for_by: dict[Job, Job] = {}
    to_visit = [first]
    for job in to_visit:
        for name in job.awaited:
            other = predecessor(state, job, name)
            if other is first:
                cycle = [job]
                while cycle[-1] is not first:
                    cycle.append(waited_for_by[cycle[-1]])
                return cycle[::-1]
            if other and not other.finished and other not in waited_for_by:
                waited_for_by[other] = job
                to_visit.append(other)
    return []
