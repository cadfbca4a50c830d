"""Reads a MultisliceJob's spec, and its later edits. Nothing here does I/O."""

import msgspec

from sliceway.api import limits
from sliceway.api.errors import InputError
from sliceway.api.job import (
    MUTABLE_FIELDS,
    REVISION_FIELDS,
    MultisliceJobSpec,
    SchedulingSpec,
    check_job_name,
)
from sliceway.api.validation import validate
from sliceway.controller.jobs.status_writer import JobObject
from sliceway.kube.client import Json
from sliceway.render import in_place
from sliceway.scheduler import JobSpec, RevisionKey
from sliceway.topology.catalogue import Catalogue


def read_submission(job: JobObject) -> MultisliceJobSpec:
    """The spec of a job that no controller has accepted yet. Raises InputError."""
    check_job_name(job.metadata.name)
    spec = msgspec.json.decode(job.spec)
    limits.check_size(spec)
    return validate(MultisliceJobSpec, spec, "spec")


def read_edit(
    job: JobObject, last: MultisliceJobSpec | None, in_force: Json | None = None
) -> tuple[MultisliceJobSpec, list[str]]:
    """The spec of a job that was accepted earlier, and what is wrong with any edits that were ignored.

    An invalid edit leaves its field as it is in `last`, or at its default after a change of leader. The other
    fields still apply, so that the job can always be cancelled. The template and the sizes stay as in
    `last`, or after a change of leader as `in_force` has them.
    """
    edited = msgspec.json.decode(job.spec)
    before: Json = last.to_json() if last else {}
    spec = {field: value for field, value in (before or edited).items() if field not in MUTABLE_FIELDS}
    spec |= in_force or {}
    problems = []
    for field in (field for field in MUTABLE_FIELDS if field in edited):
        try:
            alone = {"accelerator": "any", "agent": spec.get("agent", "Enabled"), field: edited[field]}
            validate(SchedulingSpec, alone, "spec")
        except InputError as error:
            problems.append(str(error))
            if field in before:
                spec[field] = before[field]
        else:
            spec[field] = edited[field]
    return validate(MultisliceJobSpec, spec, "spec"), problems


def asked_revision(job: JobObject) -> RevisionKey:
    """The template and size in the job's spec, which may be invalid."""
    spec = msgspec.json.decode(job.spec)
    template = in_place.digest(spec.get("template"), spec.get("compile", {}).get("command"))
    return RevisionKey(template, spec.get("slices", 1), spec.get("minSlices"), spec.get("spareSlices", 0))


def read_revision(job: JobObject, last: MultisliceJobSpec) -> MultisliceJobSpec:
    """`last`, with the template, sizes and compile command that the spec has now. Raises InputError."""
    edited = msgspec.json.decode(job.spec)
    limits.check_size(edited)
    spec = {field: value for field, value in last.to_json().items() if field not in REVISION_FIELDS}
    spec |= {field: edited[field] for field in (*REVISION_FIELDS, "compile") if field in edited}
    return validate(MultisliceJobSpec, spec, "spec")


class Controls(msgspec.Struct, rename="camel", frozen=True):
    """The fields that apply even to a job whose spec is invalid. The CRD's schema guarantees their types."""

    cancel: bool = False
    suspend: bool = False
    ttl_seconds_after_finished: int | None = None


def read_controls(job: JobObject) -> Controls:
    return msgspec.json.decode(job.spec, type=Controls, strict=False)


def placeholder_spec(job: JobObject, catalogue: Catalogue) -> JobSpec:
    """What the core is told of an invalid job: enough to give it a final status, and to expire it."""
    controls = read_controls(job)
    return JobSpec(
        job.metadata.name,
        catalogue.shape("cpu-1"),
        job.metadata.namespace,
        cancel=controls.cancel,
        ttl=controls.ttl_seconds_after_finished,
    )
