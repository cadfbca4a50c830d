"""From a RayJob to a MultisliceJob. The workers' template is kept; rank 0 is also the head."""

from sliceway.api import names
from sliceway.api.errors import InputError, quoted
from sliceway.api.job import MAX_RESTARTS
from sliceway.convert import identity
from sliceway.convert.draft import Conversion, Draft, Json, hints_in, listed
from sliceway.convert.geometry import find_geometry, wants_chips
from sliceway.convert.identity import HOST, SLICE, Replacement
from sliceway.convert.sources import RayCluster, RayJob, WorkerGroup
from sliceway.inputs.document import Document, parse
from sliceway.topology.catalogue import Catalogue

_CLUSTER = ("spec", "rayClusterSpec")


def convert(document: Document, catalogue: Catalogue, accelerator: str | None) -> Conversion:
    """Converts a RayJob. `accelerator` overrides what its pods' selectors say."""
    match document.data:
        case {"spec": {"clusterSelector": selector}} if selector:
            problem = "it runs on a cluster that exists already; put that cluster's spec in rayClusterSpec"
            raise document.error(("spec", "clusterSelector"), problem)
    rayjob = document.validate(RayJob)
    spec = rayjob.spec
    cluster = spec.ray_cluster_spec
    raw = document.data["spec"]["rayClusterSpec"]
    head = raw["headGroupSpec"]["template"]
    try:
        group = _training_group(cluster, catalogue)
        pod = (group or cluster.head_group_spec).template
        hints = hints_in(pod.metadata, rayjob.metadata)
        replicas, hosts = (_replicas(group), group.num_of_hosts) if group else (1, 1)
        geometry = find_geometry(pod, replicas, hosts, hints, catalogue, accelerator)
    except InputError as error:
        raise document.error((*_CLUSTER, "workerGroupSpecs"), error) from None

    written = raw["workerGroupSpecs"][cluster.worker_group_specs.index(group)]["template"] if group else head
    draft = Draft(rayjob.metadata, pod, written, geometry, catalogue)
    draft.take_hints(hints)
    draft.take_lifecycle(spec.active_deadline_seconds, spec.suspend)
    draft.take_pod_deadline(cluster.head_group_spec.template)
    draft.spec["ray"] = _ray(document, spec.runtime_env_yaml)
    draft.spec["recovery"] = {"maxRestarts": min(spec.backoff_limit, MAX_RESTARTS)}

    worker = draft.workers[0]
    for key in ("command", "args", "livenessProbe", "readinessProbe", "startupProbe", "lifecycle"):
        if worker.pop(key, None):
            draft.note(f"the container's {key} is not carried: Sliceway starts and stops Ray itself")
    # Kubernetes reads $$ as one dollar sign.
    worker["command"] = ["sh", "-c", spec.entrypoint.strip().replace("$$", "$$$$")]
    if group:
        _merge_head(draft, head["spec"])
    identity.drop_tpu_variables(draft)
    identity.redirect(draft, _replacements(group, hosts == geometry.shape.hosts))
    _note_losses(draft, rayjob, group)
    return draft.finish()


def _training_group(cluster: RayCluster, catalogue: Catalogue) -> WorkerGroup | None:
    """Returns the largest worker group, preferring those with chips; None if only the head is kept."""
    groups = cluster.worker_group_specs
    kept = [each for each in groups if wants_chips(each.template, catalogue)]
    if not kept and not wants_chips(cluster.head_group_spec.template, catalogue):
        kept = groups
    return max(kept, key=lambda each: _replicas(each) * each.num_of_hosts, default=None)


def _replicas(group: WorkerGroup) -> int:
    """A group that starts empty relies on the autoscaler."""
    return group.replicas or group.min_replicas or 1


def _ray(document: Document, text: str) -> Json:
    match [each.data for each in parse(text, f"{document.source}: spec.runtimeEnvYAML")]:
        case []:
            return {}
        case [dict(runtime_env)]:
            return {"runtimeEnv": runtime_env}
    raise document.error(("spec", "runtimeEnvYAML"), "must be one YAML mapping, with keys such as pip")


def _merge_head(draft: Draft, head: Json) -> None:
    """Adds the head's mounts and variables to the workers, since the driver now runs in a worker's pod."""
    theirs = head["containers"][0]
    worker = draft.workers[0]
    if theirs.get("image") != worker.get("image"):
        draft.note(f"the driver now runs in the workers' image, not the head's {quoted(theirs.get('image'))}")
    volumes = {each["name"]: each for each in draft.pod.get("volumes", [])}
    offered = {each["name"]: each for each in head.get("volumes", [])}
    paths = {each["mountPath"] for each in worker.get("volumeMounts", [])}
    for mount in theirs.get("volumeMounts", []):
        name = mount["name"]
        volume = offered.get(name)
        if mount["mountPath"] in paths or volume is None:
            continue
        if name in volumes and volumes[name] != volume:
            name = f"head-{name}"
        if name not in volumes:
            volumes[name] = volume | {"name": name}
            draft.pod["volumes"] = list(volumes.values())
        worker.setdefault("volumeMounts", []).append(mount | {"name": name})

    taken = {each["name"] for each in worker.get("env", [])}
    # A head without chips is often told not to look for any, which must not reach the workers.
    for_head_alone = ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")
    for variable in theirs.get("env", []):
        if variable["name"] in for_head_alone:
            draft.note(f"the head's {variable['name']} is not carried: the driver now shares a worker's pod")
        elif variable["name"] not in taken:
            worker.setdefault("env", []).append(variable)
    for source in theirs.get("envFrom", []):
        if source not in worker.get("envFrom", []):
            worker.setdefault("envFrom", []).insert(0, source)
    if others := [each["name"] for each in (*head.get("initContainers", []), *head["containers"][1:])]:
        draft.note(f"the head's other containers ({listed(others)}) are not carried")
    if head.get("serviceAccountName") not in (None, draft.pod.get("serviceAccountName")):
        draft.note("the driver now has the workers' service account, not the head's")


def _replacements(group: WorkerGroup | None, replica_is_slice: bool) -> dict[str, Replacement]:
    replacements = {
        "ray.io/cluster": Replacement(label=names.JOB_LABEL),
        "ray.io/group": Replacement(constant=group.group_name if group else "headgroup"),
    }
    if replica_is_slice:
        replacements |= {"ray.io/worker-group-replica-index": SLICE, "ray.io/replica-host-index": HOST}
    return replacements


def _note_losses(draft: Draft, rayjob: RayJob, group: WorkerGroup | None) -> None:
    cluster = rayjob.spec.ray_cluster_spec
    if dropped := [each.group_name for each in cluster.worker_group_specs if each is not group]:
        draft.drops_pods = True
        draft.note(f"the worker groups {listed(dropped)} will not run: a MultisliceJob has one template")
    if group and wants_chips(cluster.head_group_spec.template, draft.catalogue):
        draft.note("the head's own chips are not carried: rank 0 is the head, so add a slice if it counted")
    if cluster.enable_in_tree_autoscaling:
        draft.note(f"autoscaling is not carried: slices is {draft.geometry.slices}, and does not grow")
    for name, each in (("headGroupSpec", cluster.head_group_spec), ("the worker group", group)):
        if each:
            draft.note_unread(name, each)
            if each.ray_start_params:
                draft.note(
                    f"the rayStartParams of {name} ({', '.join(each.ray_start_params)}) are not carried"
                )
    draft.note_unread("spec", rayjob.spec)
    draft.note_unread("spec.rayClusterSpec", cluster)
