"""One MultisliceJob's way into the core: reading it, vetting it, and following its edits."""

import asyncio
import logging
import time

import msgspec

from sliceway.api.errors import InputError, quoted
from sliceway.api.job import MUTABLE_FIELDS, MultisliceJobSpec, SchedulingSpec, check_job_name
from sliceway.api.validation import validate
from sliceway.controller.cluster.priority_classes import Priorities
from sliceway.controller.context import Context
from sliceway.controller.jobs.dry_run import DryRunValidator
from sliceway.controller.jobs.reconciler import JobReconciler
from sliceway.controller.jobs.status_writer import JobObject, StatusWriter
from sliceway.controller.pods.specs import PodFactory
from sliceway.controller.runtime.poison_jobs import working_for
from sliceway.kube.client import Json
from sliceway.render import resolved_job
from sliceway.scheduler import events as ev
from sliceway.scheduler.model import from_api
from sliceway.scheduler.model.spec import JobSpec

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1, 30
# A gang that was refused halfway may have evicted others for nothing, so it tries again more slowly.
FIRST_RELAUNCH_SECONDS, LONGEST_RELAUNCH_SECONDS = 5, 600


class JobSpecHandler:
    def __init__(
        self, context: Context, validator: DryRunValidator, priorities: Priorities, job: JobObject
    ) -> None:
        self.uid, self.latest = job.metadata.uid, job
        self.status = StatusWriter(context, job)
        self.runner: JobReconciler | None = None
        self.invalid = ""
        self._context, self._validator, self._priorities = context, validator, priorities
        self._factory: PodFactory | None = None
        self._refusals = 0
        self._vetting: asyncio.Task[None] | None = None
        try:
            check_job_name(job.metadata.name)
            accepted_before = "placement" in self.status.written
            self._spec = self._read_edited(job, {}) if accepted_before else _spec_of(job)
            plan = resolved_job.resolve(
                self.uid, job.metadata.namespace, job.metadata.name, self._spec, context.catalogue
            )
            self._factory = PodFactory(plan, context.config, context.identity)
            self.core_spec()
        except InputError as error:
            self.invalid, self._factory = str(error), None
        except Exception as error:  # one job must not stop the rest
            log.exception("cannot read the job", extra={"job": job.title})
            self.invalid, self._factory = f"the controller cannot read this job: {error!r}", None

    def core_spec(self) -> JobSpec:
        metadata, catalogue = self.latest.metadata, self._context.catalogue
        if self._factory is None:
            ttl = msgspec.json.decode(self.latest.spec).get("ttlSecondsAfterFinished")
            return JobSpec(metadata.name, catalogue.shape("cpu-1"), metadata.namespace, ttl=ttl)
        template = self._factory.job.template
        priority = self._priorities.value(self._priority_class)
        if priority is None:
            priority = self.runner.job.spec.priority if self.runner else 0
        return from_api.job_spec(
            metadata.name,
            self._spec,
            catalogue,
            priority=priority,
            namespace=metadata.namespace,
            constraints=template.constraints,
            grace=template.grace,
        )

    def submit(self) -> None:
        if self.invalid:
            self._enter(self.invalid)
            self._context.driver.tell(ev.Rejected(self.uid, self.invalid))
        else:
            self.vet()

    def resume(self) -> None:
        """After a change of leader. A hold is not recorded, so a job that had one is vetted again."""
        assert self.runner is not None
        if self.runner.job.finished:
            return
        if self.invalid:
            self._context.driver.tell(ev.Rejected(self.uid, self.invalid))
            return
        assert self._factory is not None
        if self.status.written.get("reason") == "Held":
            self._context.driver.tell(ev.AdmissionGated(self.uid, self.status.written["message"]))
        if self.runner.job.hold or self._factory.job.template.claims:
            self._factory.through_scheduler = True  # safe until its claims are known to be bound
            self.vet()

    def follow_priority(self) -> None:
        if self.runner and (self.runner.job.hold or self.core_spec() != self.runner.job.spec):
            self._refresh()

    def attach_runner(self) -> JobReconciler:
        job = self._context.driver.core.jobs[self.uid]
        self.runner = JobReconciler(self._context, job, self.status, self._factory, self._refused)
        self.runner.generation = self.latest.metadata.generation
        return self.runner

    def edited(self, job: JobObject) -> None:
        changed, self.latest = job.metadata.generation != self.latest.metadata.generation, job
        if not changed:
            return
        if self._factory:
            self._spec = self._read_edited(job, self._spec.to_json())
            self._factory.priority_class = (
                self._spec.priority_class_name or self._factory.job.template.priority_class
            )
        if self.runner:
            self.runner.generation = job.metadata.generation
            self._refresh()

    def _read_edited(self, job: JobObject, last: Json) -> MultisliceJobSpec:
        """A field that was edited into nonsense keeps its last value, or after a takeover its default.

        The others still apply, or the job could not even be cancelled.
        """
        spec = msgspec.json.decode(job.spec)
        for field in spec.keys() & MUTABLE_FIELDS:
            try:
                validate(SchedulingSpec, {"accelerator": "any", field: spec[field]}, "spec")
            except InputError as error:
                self._context.recorder.record(self.status.reference, "EditIgnored", str(error), warning=True)
                del spec[field]
                spec |= {field: last[field]} if field in last else {}
        return validate(MultisliceJobSpec, spec, "spec")

    def _refresh(self) -> None:
        if self.runner:
            self._context.driver.tell(ev.Edited(self.uid, self.core_spec()))
            if (
                self._factory
                and not self.runner.job.slices
                and (self.runner.job.hold or self._missing_class())
            ):
                self.vet()

    def withdraw(self) -> None:
        if self._vetting:
            self._vetting.cancel()
        if self.runner:
            self._context.driver.tell(ev.Deleted(self.uid))
            if self.runner.group:
                self.runner.group.slots.remove_services()

    def vet(self, delay: float = 0) -> None:
        if self._vetting:
            self._vetting.cancel()
        self._vetting = self._context.spawn(self._vet(delay))

    @property
    def _priority_class(self) -> str | None:
        return self._factory.priority_class if self._factory else None

    def _missing_class(self) -> str:
        if self._factory is None or self._priorities.value(self._priority_class) is not None:
            return ""
        return f"the PriorityClass {quoted(self._priority_class)} does not exist"

    def _refused(self, reason: str) -> None:
        if self.runner and not self.runner.job.hold:
            self._context.driver.tell(ev.AdmissionGated(self.uid, reason[:2000]))
            self.vet(min(LONGEST_RELAUNCH_SECONDS, FIRST_RELAUNCH_SECONDS * 2 ** min(self._refusals, 10)))
            self._refusals += 1

    def _enter(self, hold: str) -> None:
        # Timestamps are whole seconds. Within one, the order of arrival is the better guide.
        created = self.latest.metadata.creation_timestamp
        created_at = created.timestamp() if created and created.timestamp() < time.time() - 2 else None
        self._context.driver.tell(ev.Submitted(self.uid, self.core_spec(), hold, created_at))
        self.attach_runner()

    async def _vet(self, delay: float) -> None:
        assert self._factory is not None
        tell = self._context.driver.tell
        while not (self.runner and self.runner.job.finished):
            if delay:
                await asyncio.sleep(delay)
            with working_for(self.uid):
                verdict = await self._validator.vet(self._factory)
            self._factory.through_scheduler = (
                self._factory.job.template.needs_scheduler or verdict.unbound_claims
            )
            problem = self._missing_class() or verdict.problem
            if self.runner is None:
                self._enter(problem)
            elif self.runner.job.slices and not self.runner.job.hold:
                return  # it already has its pods, and a quota that it fills would refuse one more
            else:
                tell(ev.AdmissionGated(self.uid, problem))
            if verdict.final:
                tell(ev.Rejected(self.uid, verdict.problem))
            if not problem:
                return
            delay = min(LONGEST_RETRY_SECONDS, max(FIRST_RETRY_SECONDS, 1.5 * delay))


def _spec_of(job: JobObject) -> MultisliceJobSpec:
    return validate(MultisliceJobSpec, msgspec.json.decode(job.spec), "spec")
