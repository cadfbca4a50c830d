"""One serving pod: what is known of it, and the writes to it."""

import time
from dataclasses import replace

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.controller.context import Context
from sliceway.controller.serving.needs import Needs, Spec, read_needs
from sliceway.controller.serving.volumes import Volumes
from sliceway.kube import paths
from sliceway.kube.client import Json
from sliceway.kube.decoding import decode
from sliceway.kube.errors import ignore_gone
from sliceway.kube.objects import Pod
from sliceway.kube.serving import Placement, ServingPod
from sliceway.topology.constraints import Constraints

# The work queue's owners. Each has its turn, so a flood of conditions delays neither a binding nor a job.
BINDINGS = "serving/bindings"
_CONDITIONS = "serving/conditions"
_LONGEST_MESSAGE = 2000


class Member:
    """A pod of a group. It lives as long as the pod is unfinished."""

    def __init__(self, context: Context, pod: ServingPod) -> None:
        self._context = context
        self.pod = pod
        self.group = pod.group  # a bound pod stays in it, even if its labels are edited
        self.spec = decode(pod.spec, Spec)
        self.placement: Placement | None = None  # once it is bound, if Sliceway bound it
        self.needs: Needs | None = None  # while it is unbound, if it is valid
        self.problem = ""  # why it is not valid
        self.volumes: Volumes | None = None  # until its claims have been read
        self.binding: Placement | None = None  # what a Binding was sent for
        self.selected_node = ""  # the host that its unbound claims were told of
        self.gone = False
        self._wanted: tuple[str, str] | None = None  # the reason and message that its condition should have
        self._writing = False
        self._read()

    def update(self, pod: ServingPod) -> None:
        before, self.pod = self.pod, pod
        new_spec = before.spec != pod.spec
        if new_spec:
            self.spec = decode(pod.spec, Spec)
        old, new = before.metadata, pod.metadata
        if new_spec or (old.labels, old.annotations) != (new.labels, new.annotations):
            self._read()

    def _read(self) -> None:
        self.needs, self.problem = None, ""
        if self.node:
            self.placement = self.placement or self.pod.placement(self.node)
            return
        try:
            self.needs = read_needs(self.pod, self.spec, self._context.catalogue)
        except InputError as error:
            self.problem = str(error)
        if self.needs and not self.needs.claims:
            self.volumes = Volumes()

    @property
    def uid(self) -> str:
        return self.pod.metadata.uid

    @property
    def name(self) -> str:
        return self.pod.metadata.name

    @property
    def node(self) -> str:
        return self.spec.node_name

    @property
    def terminating(self) -> bool:
        return self.pod.metadata.deletion_timestamp is not None

    @property
    def waiting(self) -> bool:
        return not (self.node or self.terminating or self.gone)

    @property
    def hold(self) -> str:
        """Why a valid pod may not be bound yet, wherever there is room."""
        if self.needs and self.needs.gates:
            return f"pod {self.name} has the scheduling gate {self.needs.gates[0]}"
        return self.volumes.problem if self.volumes else "its claims are being read"

    @property
    def constraints(self) -> Constraints:
        assert self.needs
        return replace(self.needs.constraints, volumes=self.volumes.terms if self.volumes else ())

    def as_pod(self) -> Pod:
        return Pod(self.pod.metadata, self.spec, self.pod.status)

    def record(self, reason: str, message: str, warning: bool = False) -> None:
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": self.pod.metadata.namespace}
        self._context.recorder.record(about | {"name": self.name, "uid": self.uid}, reason, message, warning)

    async def bind(self, placement: Placement, node: str) -> bool:
        """Returns False if the pod has gone, or is bound already. The watch then tells which."""
        annotations = {names.PLACEMENT_ANNOTATION: placement.encode()}
        binding = {
            "metadata": {"name": self.name, "uid": self.uid, "annotations": annotations},
            "target": {"kind": "Node", "name": node},
        }
        return await ignore_gone(self._context.client.create(self._path("binding"), binding, type=bytes))

    async def evict(self, longest_grace: int, dry_run: bool = False) -> None:
        """Raises ApiError if the API server refuses, as it does for a PodDisruptionBudget."""
        grace = min(self.spec.termination_grace_period_seconds, longest_grace)
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": self.name},
            "deleteOptions": {"preconditions": {"uid": self.uid}, "gracePeriodSeconds": grace},
        }
        await ignore_gone(self._context.client.create(self._path("eviction"), eviction, dry_run, type=bytes))

    def say_why(self, reason: str, message: str) -> None:
        """Has its PodScheduled condition say why it waits. The API server writes a gated pod's."""
        self._wanted = (reason, message[:_LONGEST_MESSAGE])
        if not self._writing and self._is_behind():
            self._writing = True
            self._context.writer.submit(_CONDITIONS, self._write_condition)

    def _is_behind(self) -> bool:
        if not self.waiting or self.binding or (self.needs and self.needs.gates):
            return False
        shown = self.pod.scheduled
        return shown is None or (shown.reason, shown.message) != self._wanted

    async def _write_condition(self) -> None:
        if self._wanted and self._is_behind():
            reason, message = self._wanted
            shown = self.pod.scheduled
            condition: Json = {
                "type": "PodScheduled",
                "status": "False",
                "reason": reason,
                "message": message,
            }
            if shown is None:
                condition["lastTransitionTime"] = names.format_time(time.time())
            # With the version, this cannot undo a Binding's condition. If the pod has changed, the watch
            # brings it here again.
            version = self.pod.metadata.resource_version
            patch = {"metadata": {"resourceVersion": version}, "status": {"conditions": [condition]}}
            write = self._context.client.patch(self._path("status"), patch, "strategic", type=bytes)
            if await ignore_gone(write) and (shown is None or shown.reason != reason):
                self.record("FailedScheduling", message, warning=True)
            if (version, (reason, message)) != (self.pod.metadata.resource_version, self._wanted):
                self._context.writer.submit(_CONDITIONS, self._write_condition)
                return
        self._writing = False

    def _path(self, sub: str) -> str:
        return paths.pods(self.pod.metadata.namespace, self.name, sub)
