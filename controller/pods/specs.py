"""The pods and Services that the controller creates."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sliceway.api import names
from sliceway.api.quantities import parse_quantity
from sliceway.controller.config import Config
from sliceway.controller.coordinator.credentials import CoordinatorCredentials
from sliceway.controller.pods import ray
from sliceway.kube.client import Json
from sliceway.render import compile_pod, in_place, memory_volume, platforms, workdir
from sliceway.render.admitted_pod import AdmittedPod, read_pod
from sliceway.render.resolved_job import ResolvedJob
from sliceway.scheduler import RevisionKey
from sliceway.scheduler.coordination import uses_relays
from sliceway.topology.builtin import ARCHITECTURE
from sliceway.worker import bundle, protocol
from sliceway.worker.protocol import log_layout
from sliceway.worker.protocol import ray as ray_protocol

# Private: which slice serial and host a worker pod stands for, and which size and template a compile pod
# compiles.
SLOT_ANNOTATION = f"{names.GROUP}/berth"
COMPILE_ANNOTATION = f"{names.GROUP}/compiles"
TEMPLATE_ANNOTATION = f"{names.GROUP}/compiles-template"

AGENT_VOLUME = "sliceway-agent"
AGENT_FOLDER = "/sliceway-agent"


@dataclass(frozen=True, slots=True)
class PodParams:
    """Where one pod goes."""

    name: str
    serial: int
    host: str
    host_index: int
    slice_label: str
    chips: int
    relay: str = ""  # the address of its group's relay, if there is one yet


def pod_name(job: ResolvedJob, serial: int, host_index: int, host: str) -> str:
    """The name is derived from the placement, so a second request to create the pod only conflicts."""
    return f"{job.name}-{serial}-{host_index}-{job.suffix(host)}"


def compile_pod_name(job: ResolvedJob, slices: int, replacement: int = 0) -> str:
    return f"{job.name}-compile-{slices}-{job.suffix(str(replacement or ''))}"


def service_name(job: ResolvedJob, slice_index: int) -> str:
    return f"{job.name}-{slice_index}-{job.suffix()}"


def dns_name(job: ResolvedJob, slice_index: int, host_index: int) -> str:
    return f"{job.name}-{slice_index}-{host_index}.{service_name(job, slice_index)}"


def service(job: ResolvedJob, slice_index: int) -> Json:
    """A headless Service for one slice, because cluster DNS limits the records of one Service."""
    name = service_name(job, slice_index)
    selector = {names.JOB_UID_LABEL: job.uid, names.SLICE_INDEX_LABEL: str(slice_index)}
    return {
        "metadata": {"name": name, "labels": job.labels, "ownerReferences": [job.owner]},
        "spec": {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": True},
    }


class PodFactory:
    """Builds one revision's worker and compile pods, and remembers what admission makes of them.

    The parts that all pods share are prepared once, so each of thousands costs a few shallow copies.
    """

    def __init__(self, job: ResolvedJob, config: Config, identity: CoordinatorCredentials) -> None:
        self.job = job
        self._config = config
        self._identity = identity
        asked = job.spec
        self.revision = RevisionKey(
            in_place.digest(asked.template, job.compile_command),
            asked.slices,
            asked.min_slices,
            asked.spare_slices,
        )
        # Those in which the job's older pods may differ from this template. None if there are no such pods.
        self.edited_variables: frozenset[str] | None = None
        self.programs: list[tuple[list[str], list[Json]]] = []  # each worker's command and variables
        self.priority_class = job.spec.priority_class_name or job.template.priority_class  # as requested
        self.admitted_class = self.priority_class  # what was requested in the last dry run that passed
        self.checked = False  # whether a dry run has passed
        self.memory_defaults: Json = {}
        # Pods that reach the coordinator on loopback are processes of this machine, as on the dev cluster.
        self.checkpoint_folder = job.checkpoint_folder(on_host=config.coordinator.address.startswith("127."))
        spec = self._common_spec(with_agent=job.has_agent)
        spec["nodeSelector"] = {**job.selectors, **spec.get("nodeSelector", {})}
        if tolerations := platforms.tolerations(job.family) + config.rented_tolerations(job.family):
            spec["tolerations"] = [*spec.get("tolerations", []), *tolerations]
        if spec.get("hostNetwork"):
            spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
        if job.has_agent:
            for number, index in enumerate(job.template.workers):
                self._run_under_agent(spec["containers"][index], number)
        self._plain_spec = self._spec_without_memory = spec
        if job.template.memory_bytes:
            self._spec_without_memory = memory_volume.with_disk_volumes(spec, job.template.workers)
        self._spec = self._with_memory(spec)
        self._admitted = self._as_sent()
        # A claim may be unbound until a dry run has looked.
        self.through_scheduler = self._admitted.needs_scheduler or bool(self._admitted.claims)

    @property
    def admitted(self) -> AdmittedPod:
        """The worker pod as the API server last admitted it; before that, as it would be sent."""
        if not self.checked and self._admitted.priority_class != self.priority_class:
            return self._admitted.with_priority_class(self.priority_class)
        return self._admitted

    @property
    def labels(self) -> dict[str, str]:
        """The labels that all the job's pods have."""
        own: dict[str, str] = self.job.template.metadata["labels"]
        return own | self.job.labels

    def accept(self, pod: AdmittedPod, priority_class: str | None) -> None:
        """Record that the API server admits this pod when it is asked for with that class."""
        self._admitted = pod
        self.admitted_class = priority_class
        self.checked = True
        self.through_scheduler = pod.needs_scheduler

    def keeps_pods_of(self, earlier: "PodFactory") -> bool:
        return self.edited_variables is not None or self.revision.template == earlier.revision.template

    def start_from(self, earlier: "PodFactory") -> None:
        """Gives an edit the admitted pod to assume if the job's own pods leave a dry run no quota."""
        if earlier.job.template.workers == self.job.template.workers:
            self.use_memory_defaults(earlier.memory_defaults)
        if not self.keeps_pods_of(earlier):
            self.accept(self._as_sent(), self.priority_class)
        elif earlier.checked:
            self.accept(earlier.admitted, earlier.admitted_class)

    def _as_sent(self) -> AdmittedPod:
        pod = self.read(self.dry_run_pod(self.priority_class)["spec"])
        if not self.job.template.memory_bytes:
            return pod
        plain = self.read(self.dry_run_pod(self.priority_class, with_memory=False)["spec"])
        return replace(pod, without_memory=plain)

    def use_memory_defaults(self, stated: Json) -> None:
        """Add the RAM volumes to this much memory, which admission gives workers that state none."""
        if stated != self.memory_defaults:
            self.memory_defaults = stated
            workers = self.job.template.workers
            self._spec = self._with_memory(
                memory_volume.with_stated_memory(self._plain_spec, workers, stated)
            )

    def read(self, spec: Json) -> AdmittedPod:
        return read_pod(spec, self.job.family.resource, self.job.shape.hosts)

    def unpinned(self, spec: Json) -> Json:
        """The spec of one of the job's pods, without the affinity that ties it to its own host."""
        affinity = dict(spec.get("affinity", {}))
        if affinity.get("nodeAffinity") and "metadata.name" in json.dumps(affinity["nodeAffinity"]):
            affinity["nodeAffinity"] = self._spec.get("affinity", {}).get("nodeAffinity", {})
        return spec | {"affinity": affinity}

    def dry_run_pod(self, priority_class: str | None, *, with_memory: bool = True) -> Json:
        """A worker pod for a host that does not exist. It keeps the template's own node affinity."""
        job = self.job
        params = PodParams(pod_name(job, 0, 0, ""), 0, "dry-run", 0, "0", job.shape.chips_per_host)
        spec = self._worker_spec(params, (), with_memory)
        return self._worker_pod(params, spec | {"nodeName": params.host}, priority_class)

    def worker_pod(
        self, params: PodParams, variables: Sequence[Mapping[str, str]] = (), *, with_memory: bool = True
    ) -> Json:
        """`variables` are each worker's, for a pod that has no agent to receive them."""
        spec = self._worker_spec(params, variables, with_memory)
        if self.through_scheduler:
            spec["affinity"] = {**spec.get("affinity", {}), "nodeAffinity": _pinned_to(params.host)}
        else:
            spec["nodeName"] = params.host
        return self._worker_pod(params, spec, self._class_of_pods)

    @property
    def _class_of_pods(self) -> str | None:
        return self.admitted_class if self.checked else self.priority_class

    def _with_memory(self, spec: Json) -> Json:
        template = self.job.template
        if not template.memory_bytes:
            return spec
        return memory_volume.with_memory_volumes(spec, template.workers, template.memory_bytes)

    def _worker_spec(
        self, params: PodParams, variables: Sequence[Mapping[str, str]], with_memory: bool
    ) -> Json:
        job = self.job
        spec = dict(self._spec if with_memory else self._spec_without_memory)
        spec["containers"] = containers = list(spec["containers"])
        for number, index in enumerate(job.template.workers):
            container = containers[index] = dict(containers[index])
            own = container.get("env", [])
            if job.has_agent:
                settings = {protocol.ENV_TOKEN: self._identity.token(job.uid, params.name)}
                if with_memory and job.template.memory_bytes:
                    settings[protocol.ENV_MEMORY_BYTES] = str(job.template.memory_bytes)
                if params.relay:
                    settings[protocol.ENV_RELAY] = params.relay
                container["env"] = [*own, *_env(settings)]
            elif variables:
                container["env"] = _env_under(variables[number], own)
            if job.family.resource and not job.template.asks_for_chips:
                container["resources"] = _with_chips(
                    container.get("resources", {}), job.family.resource, params.chips
                )
        if not job.has_agent:
            spec["hostname"], spec["subdomain"] = dns_name(
                job, int(params.slice_label), params.host_index
            ).split(".")
        return spec

    def _worker_pod(self, params: PodParams, spec: Json, priority_class: str | None) -> Json:
        labels = {names.SLICE_INDEX_LABEL: params.slice_label, names.HOST_INDEX_LABEL: str(params.host_index)}
        annotations = self.job.template.metadata["annotations"] | {
            SLOT_ANNOTATION: f"{params.serial}/{params.host}",
            names.SLICE_HOSTS_ANNOTATION: str(self.job.shape.hosts),
        }
        if self.checkpoint_folder:
            annotations[names.CHECKPOINT_FOLDER_ANNOTATION] = self.checkpoint_folder
        return self._pod(params.name, labels, annotations, spec, priority_class)

    def compile_pod(self, slices: int, name: str) -> Json:
        """A pod that runs `compile.command` on a CPU node, with the first worker's image and mounts."""
        job = self.job
        wanted = job.spec.compile
        assert wanted is not None and wanted.command is not None
        spec = self._common_spec(with_agent=True)
        container = compile_pod.container(spec["containers"][job.template.workers[0]])
        annotated = job.template.metadata["annotations"]
        spec = compile_pod.spec(spec, annotated, wanted.node_selector or {}, job.family.architecture)
        architecture = spec["nodeSelector"].get(ARCHITECTURE, job.family.architecture)
        if tolerations := platforms.architecture_tolerations(architecture):
            spec["tolerations"] = [*spec.get("tolerations", []), *tolerations]
        variables = job.program.compile_pod_variables(slices, job.compile_dir(slices))
        container["env"] = _env_under(variables, container.get("env", []))
        command = self._as_ray_driver(container, wanted.command, with_chips=False)
        container["command"] = [*self._module("sliceway.worker.compile_pod"), "--", *command]
        container["resources"] = wanted.resources or {}
        spec["containers"] = [container]
        annotations = compile_pod.annotations(annotated) | {
            COMPILE_ANNOTATION: str(slices),
            TEMPLATE_ANNOTATION: self.revision.template,
        }
        return self._pod(name, {}, annotations, spec, self._class_of_pods)

    def _pod(
        self,
        name: str,
        labels: dict[str, str],
        annotations: dict[str, str],
        spec: Json,
        priority_class: str | None,
    ) -> Json:
        job = self.job
        metadata = {
            "name": name,
            "labels": self.labels | labels,
            "annotations": platforms.KEEP_NODE | annotations,
            "ownerReferences": [job.owner],
        }
        if priority_class:
            spec["priorityClassName"] = priority_class
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def _common_spec(self, with_agent: bool) -> Json:
        job = self.job
        spec = copy.deepcopy(job.template.spec)
        spec["restartPolicy"] = "Never"  # restarts are the gang's, not one container's
        spec.setdefault("enableServiceLinks", False)
        workers = [spec["containers"][index] for index in job.template.workers]
        for container in workers:
            container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
        if job.template.upload:
            arguments, mounts = workdir.add_to(spec, workers, job.template.upload)
            image = self._config.agent.image or workers[0].get("image", "")  # which then has Sliceway
            command = [self._config.agent.python or "python", "-m", "sliceway.worker.workdir", *arguments]
            unpacker = _init_container(workdir.VOLUME, image, command, mounts)
            spec["initContainers"] = [unpacker, *spec.get("initContainers", [])]
        if with_agent and self._config.agent.image:
            mount = {"name": AGENT_VOLUME, "mountPath": AGENT_FOLDER}
            spec["volumes"] = [*spec.get("volumes", []), {"name": AGENT_VOLUME, "emptyDir": {}}]
            command = ["python", "-m", "sliceway.worker.bundle", AGENT_FOLDER]
            spec["initContainers"] = [
                _init_container(AGENT_VOLUME, self._config.agent.image, command, [mount]),
                *spec.get("initContainers", []),
            ]
            for container in workers:
                container["volumeMounts"] = [*container.get("volumeMounts", []), {**mount, "readOnly": True}]
        return spec

    def _module(self, module: str) -> list[str]:
        python = self._config.agent.python
        return [python, "-m", module] if python else bundle.command(AGENT_FOLDER, module)

    def _as_ray_driver(self, container: Json, command: list[str], with_chips: bool) -> list[str]:
        """In a Ray job, gives the container Ray's variables and wraps the command."""
        if self.job.spec.ray is None:
            return command
        variables = ray.variables(self.job, self._identity, with_chips=with_chips)
        container["env"] = [ray.POD_IP, *_env_under(variables, container.get("env", []))]
        return [*self._module(ray_protocol.MODULE), "--", *command]

    def _run_under_agent(self, container: Json, number: int) -> None:
        command = [*container["command"], *container.pop("args", [])]
        command = self._as_ray_driver(container, command, with_chips=True)
        self.programs.append((command, container.get("env", [])))
        settings = {
            protocol.ENV_COMMAND: protocol.encode_command(command),
            protocol.ENV_COORDINATOR: self._config.coordinator.address,
            protocol.ENV_CA: self._identity.certificate.decode(),
            protocol.ENV_JOB: self.job.uid,
            protocol.ENV_WORKER: str(number),
            # A little under the pod's own, so that the agent can still report before it is killed.
            protocol.ENV_GRACE: str(max(0, self.job.template.grace - 1)),
        }
        hosts = (self.job.spec.slices + self.job.spec.spare_slices) * self.job.shape.hosts
        if self.job.template.memory_bytes or uses_relays(hosts):
            settings[protocol.ENV_PEER_SECRET] = self._identity.peer_secret(self.job.uid)
        if self.job.template.memory_bytes:
            settings[protocol.ENV_MEMORY_DIR] = memory_volume.MOUNT_PATH
        if logs := self.job.spec.logs:
            job = self.job
            settings[protocol.ENV_LOG_FOLDER] = log_layout.job_folder(
                logs.dir, job.namespace, job.name, job.uid
            )
            settings[protocol.ENV_LOG_BYTES] = str(parse_quantity(logs.max_size) // 1000)
        fields = {
            protocol.ENV_POD: "metadata.name",
            protocol.ENV_POD_UID: "metadata.uid",
            protocol.ENV_IP: "status.podIP",
        }
        from_pod = [
            {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in fields.items()
        ]
        container["command"] = self._module("sliceway.worker.agent")
        own = container.get("env", [])
        stated = [each["name"] for each in own]
        # What an envFrom holds is known only to the kubelet, so it is asked about each name in turn.
        asked = sorted(self.job.variable_names().difference(stated)) if container.get("envFrom") else []
        origins = [{"name": protocol.ENV_TEMPLATE, "value": protocol.encode_template(stated, asked)}]
        container["env"] = [*own, *origins, *_env(settings), *from_pod]


def _env(variables: Mapping[str, str]) -> list[Json]:
    # Doubled, or the kubelet would expand $(NAME) in a value that is only a path.
    return [{"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()]


def _env_under(variables: Mapping[str, str], own: list[Json]) -> list[Json]:
    """The template's own variables win, and may refer to Sliceway's."""
    taken = {each["name"] for each in own}
    return [*_env({name: value for name, value in variables.items() if name not in taken}), *own]


def _with_chips(resources: Json, resource: str, chips: int) -> Json:
    return resources | {
        key: {**resources.get(key, {}), resource: str(chips)} for key in ("requests", "limits")
    }


def _pinned_to(host: str) -> Json:
    """Node affinity for one node. It replaces the template's terms, which that node already meets."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]}
    return {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}


def _init_container(name: str, image: str, command: list[str], mounts: list[Json]) -> Json:
    # Requests equal to limits keep a Guaranteed pod so, and satisfy quotas that demand both.
    resources = {"cpu": "500m", "memory": "256Mi"}
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "volumeMounts": mounts,
        "resources": {"requests": resources, "limits": resources},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
