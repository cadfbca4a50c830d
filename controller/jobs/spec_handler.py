"""One MultisliceJob's way into the core: reading it, checking it with a dry run, and following its edits."""

import asyncio
import logging
import random
import time
from collections.abc import Callable

from sliceway import backoff
from sliceway.api import move
from sliceway.api.errors import InputError, quoted
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.status import FINAL_PHASES
from sliceway.controller.context import Context
from sliceway.controller.jobs import parsing, revisions, stored_template
from sliceway.controller.jobs.arrivals import Arrival, Arrivals
from sliceway.controller.jobs.dry_run import DryRunValidator
from sliceway.controller.jobs.reconciler import JobReconciler
from sliceway.controller.jobs.status_writer import JobObject, StatusWriter
from sliceway.controller.jobs.unmanaged import UnmanagedJob
from sliceway.controller.pods.specs import PodFactory
from sliceway.kube.priority_classes import Priorities
from sliceway.scheduler import (
    FINAL,
    JobSpec,
    JobView,
    PodNeeds,
    Record,
    UnreadableRecord,
    WarningReason,
    decode_record,
    job_spec,
)
from sliceway.scheduler import events as ev

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 1
LONGEST_RETRY_SECONDS = 30
# What admission adds to a pod can change, so a job that is still waiting is checked again this often.
RECHECK_SECONDS = 600
LONGEST_MESSAGE = 2000


class JobSpecHandler:
    """Tells the core of one job. The job is valid, invalid (it fails at once), or unmanaged."""

    def __init__(
        self,
        context: Context,
        validator: DryRunValidator,
        arrivals: Arrivals,
        priorities: Priorities,
        job: JobObject,
        on_entered: Callable[[str], None],
    ) -> None:
        """`on_entered` is called with the job's UID when a job without a record has entered the core."""
        self.uid = job.metadata.uid
        self.record: Record | None = None  # what an earlier leader left, if it can be used
        self.reconciler: JobReconciler | None = None
        self._context = context
        self._validator = validator
        self._arrivals = arrivals
        self._arrival: Arrival | None = None  # until it has entered the core
        self._priorities = priorities
        self._on_entered = on_entered
        self._latest = job
        self._status = StatusWriter(context, job)
        self._spec: MultisliceJobSpec | None = None
        self._revisions: revisions.Revisions | None = None  # None unless the job is valid
        self._invalid = ""
        self._unmanaged: UnmanagedJob | None = None
        self._already_over = False  # it has finished, and there is no record to give the core
        self._last_priority = (0, True)  # value, and whether it preempts; kept if its class is deleted
        self._edit_problem = ""  # the last reason given for not applying a running job's new class
        self._task: asyncio.Task[None] | None = None
        self._read()

    @property
    def unmanaged(self) -> bool:
        """Whether its pods must be left as they are."""
        return self._unmanaged is not None

    @property
    def finished(self) -> bool:
        return self._already_over or self._context.driver.core.stage(self.uid) in FINAL

    @property
    def _factory(self) -> PodFactory | None:
        return self._revisions.in_force if self._revisions else None

    def core_spec(self) -> JobSpec:
        if factory := self._factory:
            return self._core_spec_of(factory)
        return parsing.placeholder_spec(self._latest, self._context.catalogue)

    def _core_spec_of(self, factory: PodFactory) -> JobSpec:
        assert self._spec is not None
        metadata = self._latest.metadata
        # An edit of the class counts only once a dry run has passed with it, as a submission's would.
        admitted = factory.admitted
        priority_class = admitted.priority_class
        priority, preempts = self._last_priority
        if (value := self._priorities.value(priority_class)) is not None:
            priority, preempts = value, self._priorities.preempts(priority_class)
        if factory is self._factory:
            self._last_priority = (priority, preempts)
        plain = admitted.without_memory
        spec = job_spec(
            metadata.name,
            self._spec,
            self._context.catalogue,
            namespace=metadata.namespace,
            priority=priority,
            preempts=preempts,
            constraints=admitted.constraints,
            quota_usage=admitted.quota_usage,
            grace=factory.job.template.grace,
            checkpoint_folder=factory.checkpoint_folder,
            without_memory=PodNeeds(plain.constraints, plain.quota_usage) if plain else None,
        )
        return spec.with_revision(factory.revision)

    # Entering the core.

    def submit(self) -> None:
        """For a job that has no usable record."""
        if self._unmanaged:
            self._task = self._context.spawn(self._unmanaged.run(self._give_up), job=self.uid)
        elif self._factory:
            self._arrival = self._arrivals.join(self._latest.metadata)
            self._start_checks()
        elif not self._already_over:
            self._enter(hold=self._invalid)
            self._context.driver.tell(ev.Rejected(self.uid, self._invalid))

    def attach_reconciler(self) -> JobReconciler:
        """Call this once the core knows the job."""
        self.reconciler = JobReconciler(self._context, self.uid, self._status, self._revisions, self._refused)
        self.reconciler.generation = self._latest.metadata.generation
        return self.reconciler

    def resume(self) -> None:
        """For a job that the core has rebuilt from its record. Holds are not recorded, so it is checked."""
        if self.finished:
            return
        if self._factory:
            self._start_checks()
            warnings = self._status.written.get("warnings", ())
            self._follow_revision(any(each["reason"] == WarningReason.REVISION_REFUSED for each in warnings))
        else:
            self._context.driver.tell(ev.Rejected(self.uid, self._invalid))

    def hold_if_unchecked(self) -> None:
        """After a change of leader: do not place a job whose dry run is still unanswered."""
        job = self._view() if self._factory and not self._factory.checked else None
        if job and not (job.finished or job.slices or job.hold):
            self._context.driver.tell(ev.AdmissionGated(self.uid, "its pods are being checked"))

    # Changes.

    def edited(self, job: JobObject) -> None:
        spec_changed = job.metadata.generation != self._latest.metadata.generation
        self._latest = job
        if not spec_changed:
            return
        if self._unmanaged:
            self._unmanaged.edited(job)
        class_changed = False
        if self._factory:
            self._spec, problems = parsing.read_edit(job, self._spec)
            self._report_ignored(problems)
            wanted = self._spec.priority_class_name or self._factory.job.template.priority_class
            class_changed = wanted != self._factory.priority_class
            self._factory.priority_class = wanted
        if self.reconciler:
            self.reconciler.generation = job.metadata.generation
            self._follow_revision()  # first, so that a job resumed with an edit is not placed without it
            self._context.driver.tell(ev.Edited(self.uid, self.core_spec()))
        if self._factory and (class_changed or self._is_held()):
            self._start_checks()

    def _follow_revision(self, was_refused: bool = False) -> None:
        if self._revisions and self._spec and not self.finished:
            self._revisions.follow(self._latest, self._spec, was_refused=was_refused)

    def follow_priority(self) -> None:
        """A PriorityClass has been added, changed or deleted."""
        if self.reconciler is None or self._factory is None or self.finished:
            return
        self._send_spec()
        if self._is_held() or self._missing_class():
            self._start_checks()

    def recheck(self) -> None:
        if self._factory:
            self._start_checks()

    def withdraw(self) -> None:
        """The job has been deleted."""
        if self._task:
            self._task.cancel()
        if self._revisions:
            self._revisions.stop()
        if self._arrival:
            self._arrivals.leave(self._arrival)
        if self.reconciler:
            self._context.driver.tell(ev.Deleted(self.uid))
            self.reconciler.remove_services()

    # Reading the job.

    def _read(self) -> None:
        """Decide from the spec and the stored status whether the job is valid, invalid or unmanaged."""
        stored = self._status.written
        placement = stored.get("placement")
        over = stored.get("phase") in FINAL_PHASES
        skipped = self._context.guard.history.is_skipped(self.uid)
        record, cause = None, ""
        try:
            record = decode_record(placement) if placement else None
        except UnreadableRecord as error:
            cause = str(error)
        if skipped:
            self._invalid = "it keeps causing errors in the controller, whose log has the details"
        else:
            self._read_spec(record if not over or stored_template.FIELD in stored else None)
        if not placement:
            self._already_over = over and "startedAt" in stored
            if self._already_over:
                self._revisions = None
            return
        if record:
            if not skipped and not (self._invalid and (record.slices or record.leaving)):
                self.record = record
                return
            cause = self._invalid
        self._revisions = None
        self._already_over = over
        if not over:
            self._unmanaged = UnmanagedJob(self._context, self._latest, self._status, cause)

    def _read_spec(self, record: Record | None) -> None:
        """A job with a record was accepted before, and may have been edited since."""
        context, job = self._context, self._latest
        try:
            if record:
                factory, problems = revisions.recall(context, job, self._status.written, record)
                self._report_ignored(problems)
            else:
                factory = revisions.factory_for(context, job, parsing.read_submission(job))
            self._spec = factory.job.spec
            self._revisions = revisions.Revisions(
                context, self._validator, self._priorities, factory, self._core_spec_of
            )
            self.core_spec()
        except Exception as error:  # nothing shared has changed yet, so there is no need to end the term
            self._revisions = None
            self._invalid = str(error)[:LONGEST_MESSAGE]
            if not isinstance(error, InputError):
                log.exception("cannot read the job", extra={"job": self._latest.title})
                self._invalid = f"the controller cannot read this job: {error!r}"[:LONGEST_MESSAGE]

    def _report_ignored(self, problems: list[str]) -> None:
        for problem in problems:
            self._context.recorder.record(self._status.reference, "EditIgnored", problem, warning=True)

    def _give_up(self) -> None:
        """Replace an unmanaged job's record with that of an invalid job. This ends its pods."""
        assert self._unmanaged is not None
        self._invalid = self._unmanaged.cause
        self._unmanaged = None
        self.submit()

    def _enter(self, hold: str) -> None:
        created_at = self._arrivals.leave(self._arrival or self._arrivals.join(self._latest.metadata))
        self._arrival = None
        arrival = move.read(move.Arrival, self._latest.metadata.annotations)
        saved_step = arrival.checkpoint_step if arrival else None
        self._context.driver.tell(ev.Submitted(self.uid, self.core_spec(), hold, created_at, saved_step))
        self._context.guard.check()
        self.attach_reconciler()
        self._on_entered(self.uid)
        self._follow_revision()

    # Dry runs and holds.

    def _view(self) -> JobView | None:
        return self._context.driver.core.job(self.uid, time.time())

    def _is_held(self) -> bool:
        job = self._view()
        return job is not None and bool(job.hold) and not job.finished

    def _send_spec(self) -> None:
        job = self._view()
        if job and (spec := self.core_spec()) != job.spec:
            self._context.driver.tell(ev.Edited(self.uid, spec))

    def _missing_class(self) -> str:
        if self._factory is None or self._priorities.value(self._factory.priority_class) is not None:
            return ""
        return f"the PriorityClass {quoted(self._factory.priority_class)} does not exist"

    def _refused(self, reason: str) -> None:
        """The API server has refused the job's pods or its status. The core says when to check again."""
        was_held, status = self._is_held(), self._status
        self._context.driver.tell(
            ev.WriteRefused(self.uid, reason[:LONGEST_MESSAGE], status.refused_for, status.too_large)
        )
        if self._task and not was_held and self._is_held():
            self._task.cancel()

    def _start_checks(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = self._context.spawn(self._keep_checking(), job=self.uid)

    async def _keep_checking(self) -> None:
        """Try a dry run until one passes, and now and then after that while the job waits for chips."""
        failures = 0
        while not self.finished:
            problem, recheck_in = await self._check()
            failures = failures + 1 if problem else 0
            if problem or recheck_in:
                retry_in = backoff.delay(failures, FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
                await asyncio.sleep(retry_in or recheck_in or 0)
                continue
            while True:
                await asyncio.sleep(RECHECK_SECONDS * random.uniform(0.5, 1))
                job = self._view()
                if job is None or job.finished or not (job.slices or job.spec.suspend):
                    break

    async def _check(self) -> tuple[str, float | None]:
        """One dry run, whose outcome sets or lifts the job's hold.

        Returns what is wrong, if anything, and how soon the answer may change although nothing is.
        """
        factory = self._factory
        assert factory is not None
        tell = self._context.driver.tell
        job = self._view()
        result = await self._validator.validate(factory, len(job.slices) + len(job.spares) if job else 0)
        if self._arrival:
            await self._arrivals.wait_for_turn(self._arrival)
        problem = self._missing_class() or result.problem
        self._send_spec()
        job = self._view()
        if job is None:
            self._enter(hold=problem)
        elif job.slices and not job.hold:
            # A job that has its pods is not stopped for what would refuse new ones.
            edit_refused = factory.priority_class != factory.admitted_class
            if edit_refused and problem and problem != self._edit_problem:
                message = f"spec.priorityClassName: {problem}"
                self._context.recorder.record(self._status.reference, "EditIgnored", message, warning=True)
            self._edit_problem = problem
            return (problem if edit_refused or not factory.checked else ""), result.recheck_in
        else:
            problem = problem or self._status.refusal
            if problem != job.hold:
                tell(ev.AdmissionGated(self.uid, problem))
        if result.final:
            tell(ev.Rejected(self.uid, result.problem))
        return problem, result.recheck_in
