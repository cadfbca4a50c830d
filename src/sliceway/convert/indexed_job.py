"""From a Job with `completionMode: Indexed` to a MultisliceJob."""

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.convert import host_names, identity, restarts
from sliceway.convert.draft import Conversion, Draft, hints_in
from sliceway.convert.geometry import find_geometry
from sliceway.convert.identity import BATCH, COMPLETION_INDEX, Replacement
from sliceway.convert.sources import FailurePolicy, IndexedJob
from sliceway.inputs.document import Document
from sliceway.topology.catalogue import Catalogue

_NAME_LABELS = ("job-name", BATCH + "job-name")
_UID_LABELS = ("controller-uid", BATCH + "controller-uid")


def convert(document: Document, catalogue: Catalogue, accelerator: str | None) -> Conversion:
    """Converts an Indexed Job. `accelerator` overrides what its pods' selectors say."""
    job = document.validate(IndexedJob)
    spec = job.spec
    hints = hints_in(spec.template.metadata, job.metadata)
    try:
        geometry = find_geometry(spec.template, 1, spec.pods, hints, catalogue, accelerator)
    except InputError as error:
        raise document.error(("spec",), error) from None

    draft = Draft(job.metadata, spec.template, document.data["spec"]["template"], geometry, catalogue)
    draft.take_hints(hints)
    draft.take_lifecycle(spec.active_deadline_seconds, spec.suspend, spec.ttl_seconds_after_finished)
    draft.disable_agent_without_command()
    _carry_identity(draft, job)
    draft.spec["recovery"] = restarts.recovery(draft, FailurePolicy(), spec)
    draft.note_completions(spec)
    draft.note_unread("spec", spec)
    return draft.finish()


def _carry_identity(draft: Draft, job: IndexedJob) -> None:
    identity.drop_tpu_variables(draft)
    _replace_host_names(draft, job)
    identity.add_completion_index(draft)
    replacements = {
        COMPLETION_INDEX: identity.pod_index(draft, job.spec.pods),
        **dict.fromkeys(_NAME_LABELS, Replacement(label=names.JOB_LABEL)),
        **dict.fromkeys(_UID_LABELS, Replacement(label=names.JOB_UID_LABEL)),
    }
    identity.redirect(draft, replacements)
    host_names.leave_own_rendezvous(draft)


def _replace_host_names(draft: Draft, job: IndexedJob) -> None:
    """With a headless Service, the pods have names like `<job>-0.<subdomain>`."""
    subdomain = draft.pod.pop("subdomain", None)
    if not subdomain:
        return
    draft.note(f"the pod's subdomain is not carried: the Service {subdomain} no longer gives the pods names")

    def patterns(spelled: host_names.Speller) -> tuple[str, str]:
        start, end = spelled(job.metadata.name), spelled(job.spec.template.spec.subdomain)
        return rf"(?<![-\w]){start}-0\.{end}", rf"{start}-\S{{1,80}}?\.{end}"

    host_names.replace(draft, dict.fromkeys(_NAME_LABELS, job.metadata.name), patterns)
