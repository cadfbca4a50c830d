"""From Kubeflow's PyTorchJob to a MultisliceJob. The master becomes rank 0, with the workers' template."""

import copy
import math
import re
from collections.abc import Iterator

from sliceway.api import names
from sliceway.api.errors import InputError, quoted
from sliceway.api.job import MAX_RESTARTS, Recovery
from sliceway.convert import host_names, identity
from sliceway.convert.draft import Conversion, Draft, Json, hints_in
from sliceway.convert.geometry import find_geometry, wants_chips
from sliceway.convert.identity import Replacement
from sliceway.convert.sources import ElasticPolicy, Metadata, PyTorchJob, PyTorchJobSpec, ReplicaSpec
from sliceway.inputs.document import Document
from sliceway.topology.catalogue import Catalogue

_SPECS = ("spec", "pytorchReplicaSpecs")
_KUBEFLOW = "training.kubeflow.org/"
_MAIN_CONTAINER = "pytorch"
# The operator's values beat a template's own. Sliceway's would not, so the template's must go.
_ALWAYS_SET = ("PET_NNODES", "PET_NPROC_PER_NODE")
_SET_WITH_A_MASTER = (
    "MASTER_ADDR",
    "MASTER_PORT",
    "PET_MASTER_ADDR",
    "PET_MASTER_PORT",
    "PET_NODE_RANK",
    "RANK",
    "WORLD_SIZE",
)
_SIGNALLED = 128  # under `restartPolicy: ExitCode`, only codes from here up are retried


def convert(document: Document, catalogue: Catalogue, accelerator: str | None) -> Conversion:
    """Converts a PyTorchJob. `accelerator` overrides what its pods' selectors say."""
    job = document.validate(PyTorchJob)
    specs = job.spec.pytorch_replica_specs
    master, worker = _roles(document, specs)
    # The workers' template is kept, unless only the master has chips.
    present = [role for role in (worker, master) if role and specs[role].replicas] or list(specs)
    ranks = [role for role in present if wants_chips(specs[role].template, catalogue)] or present
    kept = specs[ranks[0]]
    pods = sum(specs[role].replicas for role in ranks)
    hints = hints_in(*(specs[role].template.metadata for role in reversed(ranks)), job.metadata)
    try:
        geometry = find_geometry(kept.template, 1, pods, hints, catalogue, accelerator)
    except InputError as error:
        raise document.error((*_SPECS, ranks[0]), error) from None

    written = {role: each["template"] for role, each in document.data["spec"]["pytorchReplicaSpecs"].items()}
    draft = Draft(job.metadata, kept.template, written[ranks[0]], geometry, catalogue)
    if not wants_chips(kept.template, catalogue):
        _put_main_container_first(draft)
    draft.take_hints(hints)
    draft.spec["framework"] = "PyTorch"
    draft.disable_agent_without_command()
    _carry_run_policy(draft, job.spec, pods)
    if job.spec.elastic_policy:
        _carry_elasticity(draft, job.spec.elastic_policy, pods)
    _carry_variables(draft, job.spec, pods, has_master=master in ranks)
    _carry_identity(draft, job.metadata, [role.lower() for role in ranks], pods)
    draft.spec["recovery"] = _recovery(draft, job.spec, kept)
    for role in present:
        draft.note_unread(role, specs[role])
        if role not in ranks:
            draft.drops_pods = True
            draft.note(f"{role} will not run: it requests no chips, and a MultisliceJob has one template")
        elif specs[role] is not kept:
            draft.take_pod_deadline(specs[role].template)
            _note_differences(draft, written[role], written[ranks[0]])
    draft.note_unread("spec", job.spec)
    return draft.finish()


def _roles(document: Document, specs: dict[str, ReplicaSpec]) -> tuple[str | None, str | None]:
    """The keys of the master and of the workers. The operator takes them in any case."""
    keys: dict[str, str] = {}
    for key in specs:
        if key.lower() not in ("master", "worker") or key.lower() in keys:
            raise document.error((*_SPECS, key), "a PyTorchJob has one Master, one Worker, or one of each")
        keys[key.lower()] = key
    return keys.get("master"), keys.get("worker")


def _put_main_container_first(draft: Draft) -> None:
    """Where no container requests chips, Sliceway takes the first for the worker."""
    draft.pod["containers"].sort(key=lambda each: each["name"] != _MAIN_CONTAINER)
    draft.workers = draft.pod["containers"][:1]


def _carry_run_policy(draft: Draft, spec: PyTorchJobSpec, pods: int) -> None:
    policy = spec.run_policy
    scheduling = policy.scheduling_policy
    draft.take_lifecycle(policy.active_deadline_seconds, policy.suspend, policy.ttl_seconds_after_finished)
    if scheduling.priority_class:
        draft.spec.setdefault("priorityClassName", scheduling.priority_class)
    if scheduling.min_available not in (None, pods):
        draft.note(f"minAvailable ({scheduling.min_available}) is not carried: the pods start together")
    if policy.clean_pod_policy == "All":
        draft.note("cleanPodPolicy: All is not carried: set ttlSecondsAfterFinished to delete an ended job")
    draft.note_unread("spec.runPolicy", policy)
    draft.note_unread("spec.runPolicy.schedulingPolicy", scheduling)


def _carry_elasticity(draft: Draft, policy: ElasticPolicy, pods: int) -> None:
    fewest = math.ceil((policy.min_replicas or policy.max_replicas or pods) / draft.geometry.shape.hosts)
    if fewest < draft.geometry.slices:
        draft.spec["minSlices"] = fewest
    if (policy.max_replicas or pods) > pods:
        draft.note(f"maxReplicas ({policy.max_replicas}) is not carried: it does not grow beyond {pods} pods")
    draft.note(
        "the elastic rendezvous is not carried: Sliceway restarts torchrun with a fixed one at each change "
        "of size, and sets no PET_RDZV_ variable"
    )
    draft.note_unread("spec.elasticPolicy", policy)


def _carry_variables(draft: Draft, spec: PyTorchJobSpec, pods: int, has_master: bool) -> None:
    """`framework: PyTorch` sets what the operator set, but for these."""
    identity.drop_tpu_variables(draft)
    identity.drop_variables(draft, _ALWAYS_SET + (_SET_WITH_A_MASTER if has_master else ()))
    added = {"PYTHONUNBUFFERED": "1"}
    elastic = spec.elastic_policy
    processes = str(elastic.n_proc_per_node) if elastic and elastic.n_proc_per_node else spec.nproc_per_node
    if processes not in ("", "auto"):
        added["PET_NPROC_PER_NODE"] = processes
    if has_master and not elastic and re.fullmatch("[0-9]{1,4}", processes) and int(processes) > 1:
        added["WORLD_SIZE"] = str(pods * int(processes))
        draft.note(
            "WORLD_SIZE is written into the template, since it counted processes; change it with slices"
        )
    for worker in draft.workers:
        own = [each for each in worker.get("env", []) if each["name"] not in added]
        worker["env"] = [*own, *({"name": name, "value": value} for name, value in added.items())]


def _carry_identity(draft: Draft, metadata: Metadata, roles: list[str], pods: int) -> None:
    """`roles` has the workers first. The pods had Services named `<job>-master-0` and `<job>-worker-N`."""
    name = metadata.name

    def patterns(spelled: host_names.Speller) -> tuple[str, str]:
        start = rf"(?<![-\w])(?<![^/]/){spelled(name)}"  # after one slash it is a folder's name
        return (
            rf"{start}-{roles[-1]}-0(?:\.{spelled(metadata.namespace or 'default')}(?!\.svc))?",
            rf"{start}-(?:master|worker)-[\w$({{][\w$(){{}}]*",
        )

    host_names.replace(draft, {_KUBEFLOW + "job-name": name}, patterns)
    replacements = {
        _KUBEFLOW + "job-name": Replacement(label=names.JOB_LABEL),
        _KUBEFLOW + "replica-index": identity.pod_index(draft, pods),
        _KUBEFLOW + "replica-type": Replacement(constant=roles[0]),
    }
    if len(roles) > 1:
        replacements[_KUBEFLOW + "replica-index"] = Replacement(
            "$(SLICEWAY_RANK)", caveat="it is now the rank, so the workers count from 1"
        )
        del replacements[_KUBEFLOW + "replica-type"]  # one template cannot give two values
    identity.redirect(draft, replacements)


def _recovery(draft: Draft, spec: PyTorchJobSpec, kept: ReplicaSpec) -> Json:
    # The operator retried pods, and an elastic torchrun retried processes within them.
    by_operator = 0 if kept.restart_policy == "Never" else spec.run_policy.backoff_limit
    by_torchrun = spec.elastic_policy.max_restarts if spec.elastic_policy else None
    if by_operator is None and not by_torchrun:
        most = Recovery().max_restarts
        draft.note(
            f"with no backoffLimit its pods were retried for ever; now the gang restarts at most {most} times"
        )
    else:
        most = min(max(by_operator or 0, by_torchrun or 0), MAX_RESTARTS)
    recovery: Json = {"maxRestarts": most}
    if kept.restart_policy == "ExitCode" and not by_torchrun:
        codes = {"operator": "In", "values": list(range(1, _SIGNALLED))}
        recovery["rules"] = [{"action": "Fail", "onExitCodes": codes}]
    if len({each.restart_policy for each in spec.pytorch_replica_specs.values()}) > 1:
        draft.note(f"restartPolicy: {kept.restart_policy} now applies to the whole gang")
    return recovery


def _note_differences(draft: Draft, master: Json, worker: Json) -> None:
    """Rank 0 no longer has what only the master's template had. If that was its program, it is serious."""
    paths = list(_differences(_comparable(master), _comparable(worker), ""))
    if not paths:
        return
    is_another_program = any(
        re.search(r"\.(command|args|image)$|ontainers\[[^]]*\]$", each) for each in paths
    )
    draft.drops_pods |= is_another_program
    draft.note(
        f"rank 0 now runs the workers' template, and the master's differed in {', '.join(paths)}"
        + ("; the command can branch on RANK" if is_another_program else "")
    )


def _comparable(template: Json) -> Json:
    template = copy.deepcopy(template)
    for key in ("restartPolicy", "activeDeadlineSeconds"):  # dealt with elsewhere
        template["spec"].pop(key, None)
    return template


def _differences(ours: object, theirs: object, path: str) -> Iterator[str]:
    """Where two values differ. The items of a list go by their names, if they have any."""
    if ours == theirs:
        return
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from _differences(ours.get(key), theirs.get(key), f"{path}.{key}".removeprefix("."))
    elif (named := _by_name(ours)) is not None and (others := _by_name(theirs)) is not None:
        for name in named | others:
            yield from _differences(named.get(name), others.get(name), f"{path}[{quoted(name)}]")
    else:
        yield path


def _by_name(items: object) -> Json | None:
    if isinstance(items, list) and all(isinstance(each, dict) and "name" in each for each in items):
        by_name = {str(each["name"]): each for each in items}
        return by_name if len(by_name) == len(items) else None
    return None
