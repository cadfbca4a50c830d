"""Jobs that use the same checkpoint folder.

Live jobs may share one, since one of them may only read, but each is warned. A job does not start while
a departing job may still be saving there, or it would resume from a step that is about to be overtaken.
"""

from sliceway.scheduler.events import FolderInUse
from sliceway.scheduler.model.reasons import WarningReason
from sliceway.scheduler.model.training.checkpoints import Listing
from sliceway.scheduler.model.training.job import Job
from sliceway.scheduler.model.training.stages import WITH_WORKERS, Stage
from sliceway.scheduler.state import State
from sliceway.scheduler.timers import Timer


def join(state: State, job: Job) -> None:
    if job.spec.checkpoint_folder and not job.finished:
        users = state.folders.users.setdefault(job.spec.checkpoint_folder, [])
        users.append(job)
        _warn_around(state, users, len(users) - 1)


def leave(state: State, job: Job) -> None:
    users = state.folders.users.get(job.spec.checkpoint_folder, [])
    job.warn(WarningReason.SHARED_CHECKPOINT_FOLDER, "")
    if job in users:
        index = users.index(job)
        del users[index]
        _warn_around(state, users, index)
        if not users:
            del state.folders.users[job.spec.checkpoint_folder]


def note_workers(state: State, job: Job) -> None:
    """The job has workers, which may write to its folder until its pods have gone."""
    if job.spec.checkpoint_folder:
        state.folders.writers.setdefault(job.spec.checkpoint_folder, {})[job] = None


def note_pods_gone(state: State, job: Job) -> None:
    writers = state.folders.writers.get(job.spec.checkpoint_folder)
    if writers is not None:
        writers.pop(job, None)
        if not writers:
            del state.folders.writers[job.spec.checkpoint_folder]


def note_stranger(state: State, event: FolderInUse) -> None:
    holders = state.folders.strangers.setdefault(event.folder, {})
    if event.in_use:
        holders[event.holder] = None
    else:
        holders.pop(event.holder, None)
    if not holders:
        del state.folders.strangers[event.folder]


def must_wait(state: State, job: Job) -> bool:
    """Whether a departing job may still write to this one's folder. If so, each decision checks again.

    Any job can name any bucket, so one of another namespace is waited for only as long as a save may take.
    """
    if not job.spec.checkpoint_folder:
        return False
    wait = job.checkpoints.wait
    writers = _departing_writers(state, job)
    if writers:
        if wait.writer_since is None:
            wait.writer_since = state.now
        deadline = wait.writer_since + state.settings.save_timeout
        if state.now < deadline:
            state.timers.set(Timer.FOLDER, job.id, deadline)
        else:
            writers = [title for title in writers if title.startswith(f"{job.spec.namespace}/")]
    writer = writers[0] if writers else ""
    if writer != wait.writer:
        wait.writer = writer
        state.changed[job.id] = None
    if writer:
        job.checkpoints.listing = Listing.NEEDED
        state.folders.waiting[job] = None
    return bool(writer)


def wake_waiting(state: State) -> None:
    for job in state.folders.waiting:
        state.to_launch[job] = None
        state.to_start[job] = None
    # One that something else holds up too does not get as far as `must_wait`.
    state.folders.waiting = {
        job: None
        for job in state.folders.waiting
        if job.stage is Stage.LAUNCHING and job.checkpoints.wait.writer
    }


def _departing_writers(state: State, job: Job) -> list[str]:
    folder = job.spec.checkpoint_folder
    others = [other for other in state.folders.writers.get(folder, ()) if other is not job]
    return [
        *(other.title for other in others if _is_departing(other)),
        *state.folders.strangers.get(folder, ()),
    ]


def _is_departing(job: Job) -> bool:
    if job.stage is Stage.SUCCEEDED:
        return False
    is_ending = job.finished or job.is_stopping
    return bool(is_ending and (job.stage in WITH_WORKERS or job.leaving))


def _warn_around(state: State, users: list[Job], index: int) -> None:
    """Each user names its neighbour in the list, so that a change rewrites few jobs' status."""
    for at in range(max(0, index - 1), min(len(users), index + 1)):
        message = ""
        if len(users) > 1:
            other = users[at - 1 if at else 1]
            message = (
                f"{other.title} uses the same checkpoint folder; if both save, they overwrite each other"
            )
        users[at].warn(WarningReason.SHARED_CHECKPOINT_FOLDER, message)
        state.changed[users[at].id] = None
