"""A job's template and size: those in force, and an edit of them on its way through a dry run.

The core decides when an edit comes into force. Until then every pod is made from the earlier revision.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from itertools import count

import msgspec

from sliceway import backoff
from sliceway.api.errors import InputError, quoted
from sliceway.api.job import MultisliceJobSpec
from sliceway.controller.context import Context
from sliceway.controller.jobs import parsing, stored_template
from sliceway.controller.jobs.dry_run import DryRunValidator
from sliceway.controller.jobs.status_writer import JobObject
from sliceway.controller.pods.specs import PodFactory
from sliceway.kube.client import Json
from sliceway.kube.priority_classes import Priorities
from sliceway.render import in_place, resolved_job
from sliceway.scheduler import JobSpec, Record, RevisionKey, revision_in
from sliceway.scheduler import events as ev

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 1
LONGEST_RETRY_SECONDS = 30
LONGEST_MESSAGE = 2000


def factory_for(context: Context, job: JobObject, spec: MultisliceJobSpec) -> PodFactory:
    """Raises InputError."""
    metadata = job.metadata
    resolved = resolved_job.resolve(metadata.uid, metadata.namespace, metadata.name, spec, context.catalogue)
    return PodFactory(resolved, context.config, context.identity)


def recall(context: Context, job: JobObject, status: Json, record: Record) -> tuple[PodFactory, list[str]]:
    """The revision that an earlier leader had in force, and the edits of other fields that are ignored.

    If the copy of its template is lost, the spec's stands in for it until the switch. Raises InputError.
    """
    key = revision_in(record, parsing.asked_revision(job))
    in_force: Json = {"slices": key.slices, "minSlices": key.min_slices, "spareSlices": key.spare_slices}
    stored = stored_template.decode(status, key.template)
    if stored:
        in_force["template"] = stored.template
    if stored and stored.compile_command:
        in_force["compile"] = msgspec.json.decode(job.spec).get("compile", {}) | {
            "command": stored.compile_command
        }
    spec, problems = parsing.read_edit(job, None, in_force)
    factory = factory_for(context, job, spec)
    factory.revision = key
    if stored:
        factory.edited_variables = stored.variables
    elif (
        record.memory.revision and record.memory.revision.first_serial > record.memory.revision.oldest_serial
    ):
        factory.edited_variables = frozenset(each["name"] for _, env in factory.programs for each in env)
    return factory, problems


class Revisions:
    """Each revision has a `PodFactory` of its own."""

    def __init__(
        self,
        context: Context,
        validator: DryRunValidator,
        priorities: Priorities,
        first: PodFactory,
        core_spec: Callable[[PodFactory], JobSpec],
    ) -> None:
        self._context = context
        self._validator = validator
        self._priorities = priorities
        self._core_spec = core_spec
        self._uid = first.job.uid
        self._current = first
        self._edited: PodFactory | None = None
        self._followed: tuple[RevisionKey, str | None] | None = None  # and the PriorityClass asked for
        self._stored: tuple[PodFactory, str] | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def in_force(self) -> PodFactory:
        if self._edited and self._edited.revision == self._context.driver.core.revision(self._uid):
            self._current, self._edited = self._edited, None
        return self._current

    @property
    def all(self) -> list[PodFactory]:
        """The one in force, and then the edit's, if there is one."""
        return [self.in_force, *filter(None, [self._edited])]

    def stored_template(self) -> str:
        """For the job's status."""
        factory = self.in_force
        if self._stored is None or self._stored[0] is not factory:
            stored = stored_template.StoredTemplate(
                factory.job.spec.template, factory.edited_variables, factory.job.compile_command
            )
            self._stored = (factory, stored_template.encode(stored))
        return self._stored[1]

    def follow(self, job: JobObject, spec: MultisliceJobSpec, *, was_refused: bool = False) -> None:
        """Start to check the job's template and size, if they are new. `spec` has its other fields.

        `was_refused` says that an earlier leader has refused an edit, which may have been undone since.
        """
        current = self.in_force
        asked = parsing.asked_revision(job)
        followed = None if asked == current.revision else (asked, spec.priority_class_name)
        if followed == self._followed and (followed or not was_refused):
            return
        self.stop()
        self._followed = followed
        self._edited = None
        tell = self._context.driver.tell
        if followed is None:
            tell(ev.Revised(self._uid, self._core_spec(current)))
            return
        try:
            factory = factory_for(self._context, job, parsing.read_revision(job, spec))
            factory.edited_variables = _edited_variables(current, factory)
            factory.start_from(current)
            self._core_spec(factory)
        except Exception as error:  # nothing shared has changed yet, so there is no need to end the term
            if not isinstance(error, InputError):
                log.exception("cannot read the edit", extra={"job": job.title})
            tell(ev.RevisionRefused(self._uid, f"the edit is invalid: {error}"[:LONGEST_MESSAGE]))
            return
        self._edited = factory
        tell(ev.Revising(self._uid))
        self._task = self._context.spawn(self._check(current, factory), job=self._uid)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _check(self, current: PodFactory, factory: PodFactory) -> None:
        """A refusal may be lifted later, as when a missing claim is created."""
        driver = self._context.driver
        for failures in count(1):
            job = driver.core.job(self._uid, time.time())
            if job is None or job.finished:
                return
            result = await self._validator.validate(factory, len(job.slices) + len(job.spares))
            problem = result.problem
            if self._priorities.value(factory.priority_class) is None:
                problem = f"the PriorityClass {quoted(factory.priority_class)} does not exist"
            if not problem:
                driver.tell(ev.Revised(self._uid, self._core_spec(factory), factory.keeps_pods_of(current)))
                return
            driver.tell(ev.RevisionRefused(self._uid, f"the edit is refused: {problem}"[:LONGEST_MESSAGE]))
            if result.final:
                return
            await asyncio.sleep(backoff.delay(failures, FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS))


def _edited_variables(current: PodFactory, new: PodFactory) -> frozenset[str] | None:
    """Pods of any revision since the last new pods may still be there, so the names add up."""
    if new.revision.template == current.revision.template:
        return current.edited_variables
    if current.revision.template != in_place.digest(current.job.spec.template, current.job.compile_command):
        return None  # the template in force was lost, so there is nothing to compare with
    names = in_place.edited_variables(current.job, new.job)
    return None if names is None else names | (current.edited_variables or frozenset())
