"""From a JobSet to a MultisliceJob."""

import re
from collections.abc import Mapping

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.convert import identity, restarts
from sliceway.convert.draft import Conversion, Draft, Json, hints_in, listed
from sliceway.convert.geometry import find_geometry, wants_chips
from sliceway.convert.identity import HOST, SLICE, Replacement
from sliceway.convert.sources import JobSet, ReplicatedJob
from sliceway.inputs.document import Document
from sliceway.topology.catalogue import Catalogue

_JOBSET = "jobset.sigs.k8s.io/"
_BATCH = "batch.kubernetes.io/"
_COMPLETION_INDEX = _BATCH + "job-completion-index"
_FIRST_ADDRESS = "$(SLICEWAY_RANK0_ADDRESS)"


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
    try:
        hosts = min(job.parallelism, job.parallelism if job.completions is None else job.completions)
        geometry = find_geometry(job.template, replicas, hosts, hints, catalogue, accelerator)
    except InputError as error:
        raise document.error(("spec", "replicatedJobs", index), error) from None

    raw = document.data["spec"]["replicatedJobs"][index]["template"]["spec"]["template"]
    draft = Draft(jobset.metadata, job.template, raw, geometry, catalogue)
    draft.take_hints(hints)
    if job.active_deadline_seconds:
        draft.limit_time(job.active_deadline_seconds)
    if spec.suspend and "queue" not in draft.spec:  # under Kueue it only means "not yet admitted"
        draft.spec["suspend"] = True
    if spec.ttl_seconds_after_finished is not None:
        draft.spec["ttlSecondsAfterFinished"] = spec.ttl_seconds_after_finished
    if commandless := [each["name"] for each in draft.workers if not each.get("command")]:
        draft.spec["agent"] = "Disabled"
        draft.note(
            f"{listed(commandless)} has no command, so agent is Disabled and a restart recreates the pods; "
            "write out the image's entrypoint as its command to restart in place"
        )
    _carry_identity(draft, jobset, replicated, replicas, hosts)
    draft.spec["recovery"] = restarts.recovery(draft, spec.failure_policy, replicated)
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
    if (job.completions or 0) > job.parallelism:
        draft.drops_pods = True
        draft.note(f"completions ({job.completions}) is not carried: only {job.parallelism} pods will run")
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
    for container in draft.containers:
        env = container.get("env", [])
        # The Job controller gives this to every container, so any image may be reading it.
        if all(each["name"] != "JOB_COMPLETION_INDEX" for each in env):
            reference = {"fieldRef": {"fieldPath": f"metadata.annotations['{_COMPLETION_INDEX}']"}}
            container["env"] = [*env, {"name": "JOB_COMPLETION_INDEX", "valueFrom": reference}]
    identity.redirect(draft, replacements)
    if any(_FIRST_ADDRESS in text for worker in draft.workers for text in _texts(worker)):
        draft.spec["framework"] = "None"  # it arranges its own rendezvous, on its own port


def _replacements(
    draft: Draft, jobset: JobSet, replicated: ReplicatedJob, replicas: int, hosts: int
) -> dict[str, Replacement]:
    """Maps each label that JobSet and Job put on a pod to what replaces it."""
    name = jobset.metadata.name
    slices = draft.geometry.slices
    job_index = SLICE
    pod_index = HOST
    count = Replacement("$(SLICEWAY_NUM_SLICES)", constant=str(slices))
    if hosts != draft.geometry.shape.hosts:
        # With one replica, `job index * pods + pod index` still gives each pod its own number.
        job_index = Replacement(constant="0")
        count = Replacement(constant="1")
        alone = draft.geometry.shape.hosts == 1
        pod_index = SLICE if alone else Replacement("$(SLICEWAY_RANK)")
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
        own["coordinator"] = Replacement(_FIRST_ADDRESS)
    return {_JOBSET + key: replacement for key, replacement in own.items()} | {
        _COMPLETION_INDEX: pod_index,
        _BATCH + "job-name": job_name,
        "job-name": job_name,
    }


def _replace_host_names(draft: Draft, jobset: JobSet, replicated: ReplicatedJob) -> None:
    """Replaces the first pod's host name with rank 0's address, and reports other pods' names.

    A JobSet's pods have names like `<jobset>-<job>-0-0.<subdomain>`, often put together from variables.
    """
    name = jobset.metadata.name
    constants = {_JOBSET + "jobset-name": name, _JOBSET + "replicatedjob-name": replicated.name}
    for container in draft.containers:
        values = {
            each["name"]: constants.get(identity.key_read_by(each.get("valueFrom", {}).get("fieldRef", {})))
            or each.get("value")
            for each in container.get("env", [])
        }
        jobs = "|".join(_spellings(each.name, values) for each in jobset.spec.replicated_jobs)
        start = _spellings(name, values)
        end = _spellings(jobset.spec.network.subdomain or name, values)
        cluster = r"(?:\.[-\w$(){}]+\.svc(?:\.cluster\.local)?)?"
        first = re.compile(rf"{start}-{_spellings(replicated.name, values)}-0-0\.{end}{cluster}(?![-\w])")
        if any(container is each for each in draft.workers):
            for each in container.get("env", []):
                if "value" in each:
                    each["value"] = first.sub(_FIRST_ADDRESS, each["value"])
            for key in ("command", "args"):
                if key in container:
                    container[key] = [first.sub(_FIRST_ADDRESS, word) for word in container[key]]
        for text in _texts(container):
            if other := re.search(rf"{start}-(?:{jobs})-\S{{1,80}}?\.{end}", text):
                draft.note(f"{other[0]} will not resolve; workers reach rank 0 at SLICEWAY_RANK0_ADDRESS")


def _spellings(text: str, values: Mapping[str, str | None]) -> str:
    """A pattern for `text`, written out or through any variable that holds it."""
    holders = [name for name, value in values.items() if value == text]
    forms = [text, *(form for name in holders for form in (f"$({name})", f"${{{name}}}", f"${name}"))]
    return f"(?:{'|'.join(map(re.escape, forms))})"


def _texts(container: Json) -> list[str]:
    values = [each.get("value", "") for each in container.get("env", [])]
    return [*container.get("command", []), *container.get("args", []), *values]
