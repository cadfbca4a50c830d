"""`sliceway move`: a job leaves one cluster and goes on in another, from the same checkpoint folder.

1. Check that the other cluster would take the job.
2. Suspend the job, and wait until it has saved and its pods have gone.
3. Cancel it. The API server never lets a cancelled job run again, and the job keeps its spec.
4. Create the copy from that spec.
5. Mark the move as done.

Each write to the job also records the stage, so the command goes on from there if it is run again. The copy
is made only after the job is cancelled, so at no moment could both run.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from sliceway.api import move as notes
from sliceway.api import names
from sliceway.api.errors import InputError, SlicewayError
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.move import Arrival, Departure
from sliceway.cli.clusters.contexts import check_answers
from sliceway.cli.commands.lookup import Job, NameInUse, get_job, list_jobs
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, print_data, print_err, print_out
from sliceway.cli.workdir import uploads
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json, connect
from sliceway.operations.forecast import NewJob, estimate, read_state
from sliceway.scheduler import Phase
from sliceway.view.access import not_installed

_POLL_SECONDS = 0.5
_NOT_COPIED = (notes.DEPARTURE_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration")


def run(target: Target, written: str, context: str, output: Format | None) -> None:
    async def work(source: Client, namespace: str) -> Job | None:
        async with await connect(target.kubeconfig, context) as destination:
            await asyncio.gather(check_answers(source), check_answers(destination))
            return await Move(source, destination, context).run(await get_job(source, namespace, written))

    copy = target.run(work)
    if copy is None:
        raise SlicewayError(f"{written} was moved to context {context}, and has been deleted there since")
    if not print_data(copy.public(), output):
        print_out(f"{copy.name} moved to context {context}")


@dataclass(frozen=True, slots=True)
class Move:
    """One run of the command."""

    source: Client
    destination: Client
    context: str  # the destination's

    async def run(self, job: Job) -> Job | None:
        """Returns the copy, or None if an earlier run made it and it has gone."""
        note = _departure(job)
        if note is None or note.stage == "Suspending":
            await self._check(job)
            job, note = await self._cancel_once_saved(await self._suspend(job))
        if note.server != self.destination.server:
            # The copy may exist there although no reply said so.
            raise SlicewayError(
                f"{job.name} was sent to {note.server} (context {note.context}), and can go nowhere else"
            )
        if note.stage == "Done":
            return await self._find_copy(job)
        copy = await self._find_copy(job) or await self._create_copy(job, note)
        await self._mark_done(job, note)
        return copy

    async def _check(self, job: Job) -> None:
        """Refuses, before anything is changed, a move that would lose the job or its work."""
        spec = _movable_spec(job)
        await self._refuse_with_followers(job)
        there = await self._namesake(job)
        if there and _uid(there) == _uid(job):
            raise InputError(f"context {self.context} is the cluster that {job.name} is in already")
        if there and not _is_left_behind(there, job):
            raise self._name_taken(job)
        body = _copy(job, self._new_note(job))
        with suppress(NameInUse):  # by what an earlier move left; admission has passed by then
            await self._create(job, body, dry_run=True)
        for code in await uploads.download(self.source, job.data):
            await uploads.check_allowed(self.destination, job.namespace, code.upload)
        try:
            state = await read_state(self.destination, job.namespace)
        except SlicewayError as error:
            print_err(f"warning: cannot tell whether {job.name} fits in context {self.context}: {error}")
            return
        [outlook] = estimate(
            state, [NewJob(job.namespace, job.name, spec.model_copy(update={"after": None}))]
        )
        if not outlook.is_possible:
            raise SlicewayError(f"{job.name} could not start in context {self.context}: {outlook.why}")

    async def _refuse_with_followers(self, job: Job) -> None:
        """A move cancels the job here, which would fail every job that comes after it."""
        followers = [
            each.name
            for each in await list_jobs(self.source, job.namespace)
            if (spec := each.view.spec)
            and job.name in (spec.after or ())
            and not (each.view.finished or spec.cancel)
        ]
        if followers:
            named = ", ".join(followers[:5]) + (", ..." if len(followers) > 5 else "")
            raise InputError(
                f"{job.name} cannot be moved: the jobs that come after it ({named}) would fail; "
                f"cancel them, and submit them again in context {self.context}"
            )

    async def _suspend(self, job: Job) -> Job:
        while True:
            _movable_spec(job)
            if changed := await self._write(job, {"suspend": True}, self._new_note(job)):
                print_err(f"{job.name} suspended; waiting for it to save and give up its chips")
                return changed
            job = await self._again(job)

    async def _cancel_once_saved(self, job: Job) -> tuple[Job, Departure]:
        while True:
            _movable_spec(job)
            note = _departure(job)
            if note is None or note.server != self.destination.server or not job.spec.get("suspend"):
                raise SlicewayError(f"somebody has resumed or moved {job.name} meanwhile, so it stays")
            is_seen = (job.status.observed_generation or 0) >= job.data["metadata"]["generation"]
            if is_seen and job.status.phase == Phase.SUSPENDED and not job.view.slices:
                await check_answers(self.destination)
                await self._refuse_with_followers(job)
                note = replace(
                    note,
                    stage="Cancelled",
                    ttl_seconds_after_finished=job.spec.get("ttlSecondsAfterFinished"),
                )
                # Without its time to live, the job cannot expire while it holds the only copy of its spec.
                if changed := await self._write(job, {"cancel": True, "ttlSecondsAfterFinished": None}, note):
                    print_err(_what_was_saved(job))
                    return changed, note
            else:
                await asyncio.sleep(_POLL_SECONDS)
            job = await self._again(job)

    async def _create_copy(self, job: Job, note: Departure) -> Job:
        there = await self._namesake(job)
        if there and _is_left_behind(there, job):
            await self.destination.delete(paths.jobs(job.namespace, job.name), uid=_uid(there))
        try:
            code = await uploads.download(self.source, job.data)
            async with uploads.shipped(self.destination, [job.data], code) as created:
                copy = await self._create(job, _copy(job, note), dry_run=False)
                created.append(copy.data)
            return copy
        except SlicewayError as error:
            raise SlicewayError(
                f"{error}. {job.name} is cancelled here, and keeps its spec; run this command again to finish"
            ) from None

    async def _mark_done(self, job: Job, note: Departure) -> None:
        ttl = {"ttlSecondsAfterFinished": note.ttl_seconds_after_finished}
        while not await self._write(job, ttl, replace(note, stage="Done")):
            job = await self._again(job)

    def _new_note(self, job: Job) -> Departure:
        generation = job.data["metadata"]["generation"]
        is_suspended = bool(job.spec.get("suspend"))
        earlier = _departure(job)
        by_owner = earlier.suspend if earlier and earlier.generation == generation else is_suspended
        return Departure(
            version=1,
            stage="Suspending",
            context=self.context,
            server=self.destination.server,
            generation=generation if is_suspended else generation + 1,
            suspend=by_owner,
            ttl_seconds_after_finished=job.spec.get("ttlSecondsAfterFinished"),
        )

    async def _write(self, job: Job, spec: Json, note: Departure) -> Job | None:
        """Edits the job unless it has changed since it was read, in which case this returns None."""
        version = job.data["metadata"]["resourceVersion"]
        patch = {
            "metadata": {"resourceVersion": version, "annotations": notes.as_annotations(note)},
            "spec": spec,
        }
        try:
            return Job(await self.source.patch(paths.jobs(job.namespace, job.name), patch))
        except ApiError as error:
            if error.status != 409:
                raise
            return None

    async def _again(self, job: Job) -> Job:
        fresh = await get_job(self.source, job.namespace, job.name)
        if _uid(fresh) != _uid(job):
            raise SlicewayError(f"{job.name} has been deleted and submitted again meanwhile, so it stays")
        return fresh

    async def _namesake(self, job: Job) -> Job | None:
        try:
            return Job(await self.destination.get(paths.jobs(job.namespace, job.name)))
        except ApiError as error:
            if error.status != 404:
                raise SlicewayError(f"context {self.context}: {error}") from None
            if error.reason != "NotFound":
                raise not_installed(self.destination) from None
            return None

    async def _find_copy(self, job: Job) -> Job | None:
        there = await self._namesake(job)
        arrival = there and _arrival(there)
        return there if arrival and arrival.uid == _uid(job) else None

    async def _create(self, job: Job, body: Json, dry_run: bool) -> Job:
        try:
            return Job(await self.destination.create(paths.jobs(job.namespace), body, dry_run))
        except ApiError as error:
            if error.status == 409:
                raise self._name_taken(job) from None
            raise SlicewayError(f"context {self.context} did not take {job.name}: {error}") from None

    def _name_taken(self, job: Job) -> NameInUse:
        return NameInUse(f"context {self.context} has another job named {job.view.key}")


def _movable_spec(job: Job) -> MultisliceJobSpec:
    spec = job.view.spec
    if spec is None or job.view.problem:
        raise InputError(f"{job.name} cannot be moved: it is invalid: {job.view.problem}")
    if job.view.finished or spec.cancel:
        phase = job.status.phase if job.view.finished else Phase.CANCELLED
        raise SlicewayError(f"{job.name} cannot be moved: it is {phase}, which is final")
    if spec.ray or job.data["metadata"].get("ownerReferences"):
        raise InputError(
            f"{job.name} cannot be moved: it belongs to this cluster's Ray gateway, or to another object here"
        )
    if spec.after and not job.status.started_at:
        raise InputError(f"{job.name} cannot be moved before it starts: it comes after jobs of this cluster")
    if job.status.attempt and not (spec.checkpoint and spec.checkpoint.dir):
        raise InputError(f"{job.name} cannot be moved: it has no spec.checkpoint.dir, so it would start over")
    return spec


def _copy(job: Job, note: Departure) -> Json:
    metadata = job.data["metadata"]
    arrival = Arrival(1, _uid(job), _first_uid(job), job.status.checkpoint_step)
    annotations = {
        key: text for key, text in metadata.get("annotations", {}).items() if key not in _NOT_COPIED
    }
    own = {
        "after": None,  # those jobs have succeeded, and the other cluster does not know them
        "cancel": False,
        "suspend": note.suspend,
        "ttlSecondsAfterFinished": note.ttl_seconds_after_finished,
    }
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.JOB_KIND,
        "metadata": {
            "name": job.name,
            "labels": metadata.get("labels", {}),
            "annotations": annotations | notes.as_annotations(arrival),
        },
        "spec": {key: value for key, value in (job.spec | own).items() if value is not None},
    }


def _what_was_saved(job: Job) -> str:
    reached = job.status.step
    saved = job.status.checkpoint_step
    if saved is None:
        return f"{job.name} has no checkpoint that Sliceway knows of"
    again = f"; the steps from there to {reached} will be done again" if reached and reached > saved else ""
    return f"{job.name} saved step {saved}{again}"


def _is_left_behind(other: Job, job: Job) -> bool:
    """Whether `other` is the cancelled job that an earlier move of this very job left."""
    note = _departure(other)
    return note is not None and note.stage != "Suspending" and _first_uid(other) == _first_uid(job)


def _departure(job: Job) -> Departure | None:
    """A note that says that the job was cancelled counts only if it is, since anyone may copy a manifest."""
    note = notes.read(Departure, job.data["metadata"].get("annotations", {}))
    return note if note and (note.stage == "Suspending" or job.spec.get("cancel")) else None


def _arrival(job: Job) -> Arrival | None:
    return notes.read(Arrival, job.data["metadata"].get("annotations", {}))


def _first_uid(job: Job) -> str:
    arrival = _arrival(job)
    return arrival.first_uid if arrival else _uid(job)


def _uid(job: Job) -> str:
    return str(job.data["metadata"]["uid"])
