"""From a JobSet to a MultisliceJob."""

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.convert import host_names, identity, restarts
from sliceway.convert.draft import Conversion, Draft, hints_in, listed
from sliceway.convert.geometry import find_geometry, wants_chips
from sliceway.convert.identity import BATCH, COMPLETION_INDEX, SLICE, Replacement
from sliceway.convert.sources import JobSet, ReplicatedJob
from sliceway.inputs.document import Document
from sliceway.topology.catalogue import Catalogue

_JOBSET = "jobset.sigs.k8s.io/"


def convert(document: Document, catalogue: Catalogue, accelerator: str | None) -> Conversion:
    """Converts a JobSet. `accelerator` overrides what its pods' selectors say."""
    jobset = document.validate(JobSet)
    spec = jobset.spec
    kept = _training_jobs(spec.replicated_jobs, catalogue)
    replicated = kept[0]
    replicas = sum(each.replicas for each in kept)
    index = spec.replicated_jobs.index(replicated)
    job = replicated.template.spec
    hints = hints_in(job.template.metadata, replicated.template.metadata, jobset.metadata)
    hosts = job.pods
    try:
        geometry = find_geometry(job.template, replicas, hosts, hints, catalogue, accelerator)
    except InputError as error:
        raise document.error(("spec", "replicatedJobs", index), error) from None

    raw = document.data["spec"]["replicatedJobs"][index]["template"]["spec"]["template"]
    draft = Draft(jobset.metadata, job.template, raw, geometry, catalogue)
    draft.take_hints(hints)
    draft.take_lifecycle(job.active_deadline_seconds, spec.suspend, spec.ttl_seconds_after_finished)
    draft.disable_agent_without_command()
    _carry_identity(draft, jobset, replicated, replicas, hosts)
    draft.spec["recovery"] = restarts.recovery(draft, spec.failure_policy, job, replicated.name)
    _note_losses(draft, jobset, kept)
    return draft.finish()


def _training_jobs(jobs: list[ReplicatedJob], catalogue: Catalogue) -> list[ReplicatedJob]:
    """Chooses the replicated jobs to keep, since a MultisliceJob has only one template.

    Those are the one with the most pods, preferring jobs that request chips, and any with the same template.
    """
    present = [each for each in jobs if each.replicas] or jobs
    likely = [each for each in present if wants_chips(each.template.spec.template, catalogue)] or present
    largest = max(likely, key=lambda each: each.replicas * each.template.spec.parallelism)
    return [each for each in likely if each.template == largest.template]


def _note_losses(draft: Draft, jobset: JobSet, kept: list[ReplicatedJob]) -> None:
    spec = jobset.spec
    job = kept[0].template.spec
    others = (each for each in spec.replicated_jobs if each.template != kept[0].template)
    if dropped := [each.name for each in others if each.replicas]:
        draft.drops_pods = True
        draft.note(
            f"{listed(dropped)} will not run: a MultisliceJob has one template, and takes that of "
            f"{listed([kept[0].name])}. Its command can branch on SLICEWAY_RANK"
        )
    if len(kept) > 1:
        draft.note(f"{listed([each.name for each in kept])} are alike, and are now one set of slices")
    draft.note_completions(job)
    if spec.success_policy.operator == "Any":
        draft.note("successPolicy: Any is not carried: the job succeeds when every worker has exited 0")
    draft.note_unread("spec", spec)
    draft.note_unread(kept[0].name, kept[0])
    draft.note_unread(f"{kept[0].name}.template.spec", job)


def _carry_identity(
    draft: Draft, jobset: JobSet, replicated: ReplicatedJob, replicas: int, hosts: int
) -> None:
    replacements = _replacements(draft, jobset, replicated, replicas, hosts)
    identity.drop_tpu_variables(draft)
    _replace_host_names(draft, jobset, replicated)
    identity.add_completion_index(draft)
    identity.redirect(draft, replacements)
    host_names.leave_own_rendezvous(draft)


def _replacements(
    draft: Draft, jobset: JobSet, replicated: ReplicatedJob, replicas: int, hosts: int
) -> dict[str, Replacement]:
    """Maps each label that JobSet and Job put on a pod to what replaces it."""
    name = jobset.metadata.name
    slices = draft.geometry.slices
    job_index = SLICE
    count = Replacement("$(SLICEWAY_NUM_SLICES)", constant=str(slices))
    if hosts != draft.geometry.shape.hosts:
        # With one replica, `job index * pods + pod index` still gives each pod its own number.
        job_index = Replacement(constant="0")
        count = Replacement(constant="1")
        if replicas > 1:
            draft.note(
                f"its {replicas} replicas of {hosts} pods are now {slices} x {draft.geometry.shape.name}; "
                "the pods see one replica, and a completion index that counts them all"
            )
    uid = Replacement(label=names.JOB_UID_LABEL)
    prefix = f"{name}-{replicated.name}-"
    job_name = Replacement(
        prefix + (job_index.variable or "0"), caveat="host names made from it will not resolve"
    )
    attempt = Replacement("$(SLICEWAY_ATTEMPT)", caveat="it now counts from 1, not 0")
    own = {
        "jobset-name": Replacement(label=names.JOB_LABEL),
        "jobset-uid": uid,
        "replicatedjob-name": Replacement(constant=replicated.name),
        "group-name": Replacement(constant=replicated.group_name),
        "restart-attempt": attempt,
        "job-restart-attempt": attempt,
        **dict.fromkeys(("job-index", "job-global-index", "job-group-index"), job_index),
        **dict.fromkeys(("replicatedjob-replicas", "global-replicas", "group-replicas"), count),
    }
    head = jobset.spec.coordinator
    if head and (head.replicated_job, head.job_index, head.pod_index) == (replicated.name, 0, 0):
        own["coordinator"] = Replacement(host_names.FIRST_ADDRESS)
    return {_JOBSET + key: replacement for key, replacement in own.items()} | {
        COMPLETION_INDEX: identity.pod_index(draft, hosts),
        BATCH + "job-name": job_name,
        "job-name": job_name,
    }


def _replace_host_names(draft: Draft, jobset: JobSet, replicated: ReplicatedJob) -> None:
    """A JobSet's pods have names like `<jobset>-<job>-0-0.<subdomain>`."""
    name = jobset.metadata.name

    def patterns(spelled: host_names.Speller) -> tuple[str, str]:
        jobs = "|".join(spelled(each.name) for each in jobset.spec.replicated_jobs)
        start, end = spelled(name), spelled(jobset.spec.network.subdomain or name)
        return rf"{start}-{spelled(replicated.name)}-0-0\.{end}", rf"{start}-(?:{jobs})-\S{{1,80}}?\.{end}"

    constants = {_JOBSET + "jobset-name": name, _JOBSET + "replicatedjob-name": replicated.name}
    host_names.replace(draft, constants, patterns)
