"""The MultisliceJob that a conversion builds up, with the steps that every kind of job shares."""

import copy
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sliceway.api import names
from sliceway.api.durations import exact_duration
from sliceway.api.errors import quoted
from sliceway.convert.geometry import DYNAMIC_TOPOLOGY, NEURON_CORE, NEURON_DEVICE, Geometry, chips_of
from sliceway.convert.sources import JobSpec, Metadata, OpenModel, PodTemplate
from sliceway.topology import builtin
from sliceway.topology.catalogue import Catalogue

Json = dict[str, Any]


_KUEUE = "kueue.x-k8s.io/"
QUEUE_LABEL = _KUEUE + "queue-name"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_PARTITION = "cloud.google.com/gke-tpu-partition-"
# Other controllers would act on a pod that kept labels or annotations with these prefixes.
_FOREIGN = (_KUEUE, "alpha.jobset.sigs.k8s.io/", "jobset.sigs.k8s.io/", "ray.io/", DYNAMIC_TOPOLOGY)
# What the API server and controllers have added to a job that was exported from a cluster.
_GENERATED = re.compile(
    r"job-name|controller-uid|(batch\.kubernetes\.io|training\.kubeflow\.org)/.*"
    r"|kubectl\.kubernetes\.io/last-applied-configuration"
)
# Dropped without a note: Sliceway already packs a gang closely and keeps each slice together.
_IMPLIED = tuple(
    _KUEUE + name
    for name in ("podset-preferred-topology", "podset-unconstrained-topology", "podset-slice-size")
)
_PLACING_FIELDS = ("nodeName", "schedulerName", "schedulingGates", "schedulingGroup", "workloadRef")
_ABOUT_SIBLINGS = ("jobset.sigs.k8s.io/", "job-name", "ray.io/", "training.kubeflow.org/")


@dataclass(frozen=True, slots=True)
class Conversion:
    """The converted job, and notes on what could not be carried over."""

    job: Json
    notes: tuple[str, ...]
    drops_pods: bool  # some of the original's programs would no longer run


class Draft:
    """A job under conversion. The converters edit `spec` and `pod`, add notes, and call `finish`."""

    def __init__(
        self, metadata: Metadata, pod: PodTemplate, raw: Json, geometry: Geometry, catalogue: Catalogue
    ):
        """`raw` is `pod` as it was written. It is edited rather than rebuilt, so it keeps its order."""
        self.geometry = geometry
        self.catalogue = catalogue
        self._metadata = metadata
        self.spec: Json = {"accelerator": geometry.shape.name, "slices": geometry.slices}
        self.pod: Json = copy.deepcopy(raw["spec"])
        self.labels = _own(pod.metadata.labels)
        self.annotations = _own(pod.metadata.annotations)
        self.drops_pods = False
        self._notes: dict[str, None] = {}
        self._deadline: int | None = None
        chips = [chips_of(container, catalogue) for container in pod.spec.containers]
        asking = [each for each, count in zip(self.pod["containers"], chips, strict=True) if count]
        self.workers: list[Json] = asking or self.pod["containers"][:1]
        self._fit_chips([count for count in chips if count])
        self._remove_placement_fields()
        self.pod.pop("activeDeadlineSeconds", None)
        self.take_pod_deadline(pod)

    def note(self, text: str) -> None:
        self._notes[text] = None

    def note_unread(self, path: str, part: OpenModel) -> None:
        for key in part.unread():
            self.note(f"{path}.{key} is not carried")

    def limit_time(self, seconds: int | None) -> None:
        """Of several deadlines, the earliest ended the job."""
        if seconds:
            self._deadline = min(seconds, self._deadline or seconds)
            self.spec["timeLimit"] = exact_duration(self._deadline)

    def take_pod_deadline(self, pod: PodTemplate) -> None:
        if seconds := pod.spec.active_deadline_seconds:
            self.limit_time(seconds)
            self.note("the pod's activeDeadlineSeconds now counts as a timeLimit, for all attempts together")

    def take_lifecycle(self, deadline: int | None, suspend: bool, ttl: int | None = None) -> None:
        """Call it after `take_hints`."""
        self.limit_time(deadline)
        if suspend and "queue" not in self.spec:  # under Kueue it only means "not yet admitted"
            self.spec["suspend"] = True
        if ttl is not None:
            self.spec["ttlSecondsAfterFinished"] = ttl

    def disable_agent_without_command(self) -> None:
        if commandless := [each["name"] for each in self.workers if not each.get("command")]:
            self.spec["agent"] = "Disabled"
            self.note(
                f"{listed(commandless)} has no command, so agent is Disabled and a restart recreates the "
                "pods; write out the image's entrypoint as its command to restart in place"
            )

    def note_completions(self, job: JobSpec) -> None:
        if (job.completions or 0) > job.parallelism:
            self.drops_pods = True
            self.note(f"completions ({job.completions}) is not carried: only {job.parallelism} pods will run")

    def take_hints(self, hints: Mapping[str, str]) -> None:
        """Turns Kueue's and JobSet's labels and annotations into fields of the spec."""
        for key, value in hints.items():
            if key == QUEUE_LABEL:
                self.spec["queue"] = value
                if value != names.DEFAULT_QUEUE:
                    self.note(f"queue {value}: it must be a Sliceway Queue, such as a converted ClusterQueue")
            elif key == _KUEUE + "priority-class":
                self.spec["priorityClassName"] = value
                self.note(f"priority {value}: it must be a PriorityClass, not a WorkloadPriorityClass")
            elif key == _KUEUE + "max-exec-time-seconds" and value.isdecimal() and len(value) < 10:
                self.limit_time(int(value))
            elif key == _KUEUE + "podset-required-topology" and (level := self._level(value)):
                self.spec["within"] = level
            elif key in (_EXCLUSIVE, _KUEUE + "podset-slice-required-topology"):
                if self._level(value) != "domain":
                    self.note(f"{key}: {value} is not carried; each slice lies in one domain")
            elif key == DYNAMIC_TOPOLOGY:
                self.note(f"dynamic slicing is not carried: the job needs node pools of topology {value}")
            elif key.startswith(_FOREIGN) and key not in _IMPLIED:
                self.note(f"{key} is not carried")

    def finish(self) -> Conversion:
        self._note_missing_volumes()
        pod_metadata = _present({"labels": self.labels, "annotations": self.annotations})
        template = _present({"metadata": pod_metadata, "spec": self.pod})
        job = {
            "apiVersion": names.API_VERSION,
            "kind": names.JOB_KIND,
            "metadata": carried(self._metadata),
            "spec": self.spec | {"template": template},
        }
        return Conversion(job, tuple(self._notes), self.drops_pods)

    @property
    def containers(self) -> list[Json]:
        return [*self.pod.get("initContainers", []), *self.pod["containers"]]

    def _note_missing_volumes(self) -> None:
        """JobSet adds volumes for its claim policies, and KubeRay some of its own."""
        volumes = {each["name"] for each in self.pod.get("volumes", [])}
        for mount in (mount for each in self.containers for mount in each.get("volumeMounts", [])):
            if mount["name"] not in volumes:
                self.note(f"nothing now provides the volume {quoted(mount['name'])}; add it to the template")

    def _level(self, label: str) -> str | None:
        alone = label == "kubernetes.io/hostname" and self.geometry.shape.hosts == 1
        if alone or label in self.geometry.family.domain_labels:
            return "domain"
        return next((level for level, keys in self.catalogue.levels.items() if label in keys), None)

    def _fit_chips(self, requests: list[dict[str, int]]) -> None:
        """Makes a single worker container request all of its host's chips, as a slice requires."""
        shape = self.geometry.shape
        resource = self.geometry.family.resource
        if not resource:
            self.note(f"it requests no accelerator, so it runs on {shape.name}: each pod takes a whole node")
        asked = {name for each in requests for name in each}
        total = sum(count for each in requests for count in each.values())
        if len(requests) == 1 and resource and (asked != {resource} or total != shape.chips_per_host):
            self.note(
                f"its pods requested {total} of {', '.join(sorted(asked))}; they now get each host's "
                f"{shape.chips_per_host} of {resource}"
            )
            resources = self.workers[0]["resources"]
            for amounts in (resources[key] for key in ("requests", "limits") if key in resources):
                for name in (*asked, NEURON_DEVICE, NEURON_CORE):
                    amounts.pop(name, None)
            resources.setdefault("limits", {})[resource] = shape.chips_per_host

    def _remove_placement_fields(self) -> None:
        """Removes the pod's fields that Sliceway sets itself."""
        pod = self.pod
        pod.pop("restartPolicy", None)
        selector = pod.get("nodeSelector", {})
        models = self.geometry.family.labels
        for key in list(selector):
            if key in (builtin.GKE_TPU_ACCELERATOR, builtin.GKE_TPU_TOPOLOGY) or key.startswith(_PARTITION):
                del selector[key]
            elif key in (builtin.GKE_GPU, builtin.NVIDIA_PRODUCT) and selector[key] not in models.get(
                key, ()
            ):
                self.note(f"the selector {key}: {selector.pop(key)} gave way to {self.geometry.shape.name}")
        if not selector:
            pod.pop("nodeSelector", None)
        for key in _PLACING_FIELDS:
            if pod.pop(key, None) not in (None, "", [], "default-scheduler"):
                self.note(f"the pod's {key} is not carried: Sliceway places the pods")
        affinity = pod.get("affinity", {})
        for key in ("podAffinity", "podAntiAffinity"):
            if any(sign in json.dumps(affinity.get(key)) for sign in _ABOUT_SIBLINGS):
                del affinity[key]
                self.note(f"the pod's {key} is not carried: it names labels that the pods no longer have")
        if not affinity:
            pod.pop("affinity", None)


def carried(own: Metadata) -> Json:
    """An object's metadata, without what belongs to its old controller."""
    name = {"name": own.name} if own.name else {"generateName": own.generate_name}
    rest = {"namespace": own.namespace, "labels": _own(own.labels), "annotations": _own(own.annotations)}
    return _present(name | rest)


def _own(metadata: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in metadata.items()
        if not key.startswith(_FOREIGN) and not _GENERATED.fullmatch(key)
    }


def _present(fields: Mapping[str, object]) -> Json:
    return {key: value for key, value in fields.items() if value}


def hints_in(*places: Metadata) -> dict[str, str]:
    """Labels and annotations together. Later places win."""
    return {key: value for each in places for key, value in (each.labels | each.annotations).items()}


def listed(words: list[str]) -> str:
    return ", ".join(map(quoted, words))
