"""A job's worker pods: creating them, ending them, and passing on what becomes of them.

A Launch action adds a `PodSlot` for each host of its slices, and queues one write for each. That write,
`_create`, sends the pod that `specs.PodFactory` builds. The work queue repeats it after a transient error,
which is safe because the pod's name follows from its placement. A Release action deletes the pods, and the
core gets SliceGone when the last pod of a slice has gone.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import msgspec

from sliceway.api import names
from sliceway.controller.context import Context
from sliceway.controller.coordinator.workers import WorkerGroup
from sliceway.controller.pods import specs
from sliceway.controller.pods import status as pod_status
from sliceway.controller.pods.services import Services
from sliceway.controller.pods.slot import Creation, PodSlot, key_of
from sliceway.controller.pods.specs import PodFactory, PodParams
from sliceway.controller.runtime.work_queue import Write
from sliceway.kube import paths
from sliceway.kube.client import ApiError
from sliceway.kube.errors import ignore_gone
from sliceway.kube.objects import Pod
from sliceway.render.environment import Gang
from sliceway.scheduler import JobView, SlicePhase, SliceView, Stage
from sliceway.scheduler import actions as act
from sliceway.scheduler.coordination import PodKey
from sliceway.scheduler.events import SliceGone, SliceLost, StartDelayed
from sliceway.worker import protocol

SPARE = "spare"
LOOKED_FOR_AT_A_TIME = 8


class _Uid(msgspec.Struct):
    uid: str


class _Created(msgspec.Struct):
    metadata: _Uid


async def end_pod(context: Context, namespace: str, name: str, uid: str) -> None:
    """Has the kubelet stop a pod but keep it, for its logs."""
    patch = {"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": 1}}
    try:
        await ignore_gone(context.client.patch(paths.pods(namespace, name), patch, type=bytes))
    except ApiError as error:
        if error.status != 422:  # another pod has the name now
            raise


class PodReconciler:
    """Keeps a pod on each host of the job's launched slices, and reports when released ones have gone."""

    def __init__(
        self,
        context: Context,
        job: JobView,
        factory: PodFactory,
        workers: WorkerGroup,
        refused: Callable[[str], None],
    ) -> None:
        """`refused` is called with the reason when the API server will not create the gang's pods."""
        self.by_name: dict[str, PodSlot] = {}
        self._by_key: dict[PodKey, PodSlot] = {}
        self._context = context
        self._job = job
        self._factory = factory
        self._resolved = factory.job
        self._workers = workers
        self._refused = refused
        self._services = None if factory.job.has_agent else Services(context, factory.job)
        self._not_gone: dict[int, int] = {}  # how many pods, by slice id
        self._unseen: dict[PodSlot, bool] = {}  # created, but not seen by the watch; true after one resync
        self._inherited: list[PodSlot] = []  # from an earlier leader, until their credentials are checked
        self._pending_reason = ""

    def adopt(self, pods: Iterable[Pod]) -> None:
        """After a change of leader, matches the pods that exist to the recorded placement."""
        found = {key_of(pod): pod for pod in pods}
        for slice_ in self._job.slices + self._job.spares + self._job.leaving:
            for index, host in enumerate(slice_.hosts if slice_.phase is not SlicePhase.NONE else ()):
                pod = found.get(PodKey(slice_.serial, host))
                slot = self._add(slice_, index, pod.metadata.name if pod else None)
                if pod or slice_.phase is not SlicePhase.LAUNCHED:
                    slot.creation = Creation.DONE
                if pod:
                    slot.uid = pod.metadata.uid
                    slot.pod = pod
                    slot.label = pod.metadata.labels.get(names.SLICE_INDEX_LABEL, "")
                    self._inherited.append(slot)

    def revised(self, factory: PodFactory) -> None:
        """Pods are made from this revision from now on."""
        self._factory = factory
        self._resolved = factory.job

    def perform(self, job: JobView, actions: Sequence[act.Action]) -> None:
        """Carries out the actions that led to this view of the job. Those not about pods are ignored."""
        self._job = job
        for action in actions:
            match action:
                case act.Launch():
                    self._launch(action)
                case act.Release():
                    self._release(action.slices)
                case act.Abandon():
                    self._abandon(action.slices)
                case act.Start():
                    self._relabel(action.slices)

    def remove_services(self) -> None:
        if self._services:
            self._services.remove()

    def pod_changed(self, pod: Pod) -> bool:
        """Returns whether the pod fills one of the job's slots."""
        if not (slot := self._slot_of(pod)):
            return False
        self._workers.pod_changed(
            slot.key, pod_status.read(pod, slot.host, self._resolved.template.worker_names)
        )
        if slot.released:
            self._terminate(slot)
        elif pod.status.phase == "Pending":
            self._report_delay(pod_status.pending_reason(pod))
        return True

    def pod_deleted(self, pod: Pod) -> bool:
        """Returns whether the pod filled one of the job's slots."""
        if slot := self._slot_of(pod):
            self._vanished(slot)
        return slot is not None

    def resync(self) -> None:
        """Looks for what no watch would tell. The controller calls this every few seconds."""
        # A pod that came and went while the watch was broken leaves no event.
        for slot in [slot for slot, overdue in self._unseen.items() if overdue][:LOOKED_FOR_AT_A_TIME]:
            self._submit(partial(self._look_for, slot))
        self._unseen = dict.fromkeys(self._unseen, True)
        if self._job.stage is Stage.LAUNCHING:
            pods = (slot.pod for slot in self.by_name.values() if slot.pod and not slot.released)
            pending = next((pod for pod in pods if pod.status.phase == "Pending"), None)
            if pending and not pod_status.pending_reason(pending):
                self._submit(partial(self._read_warning, pending))
        if self._services:
            self._services.check_some(len(self._job.slices))
        else:
            inherited, self._inherited = self._inherited, []
            silent = [
                each for each in inherited if not each.released and not self._workers.has_connection(each.key)
            ]
            if silent:
                self._submit(partial(self._check_credentials, silent))

    # Slots.

    def _slots_of(self, slice_: SliceView) -> list[PodSlot]:
        found = (self._by_key.get(PodKey(slice_.serial, host)) for host in slice_.hosts)
        return [slot for slot in found if slot]

    def _add(self, slice_: SliceView, index: int, name: str | None = None) -> PodSlot:
        key = PodKey(slice_.serial, slice_.hosts[index])
        name = name or specs.pod_name(self._resolved, key.serial, index, key.host)
        slot = self._by_key[key] = self.by_name[name] = PodSlot(key, slice_, index, name)
        return slot

    def _slot_of(self, pod: Pod) -> PodSlot | None:
        """The slot that this pod fills, brought up to date."""
        slot = self.by_name.get(pod.metadata.name)
        if slot is None or (slot.uid and slot.uid != pod.metadata.uid):
            return None
        if not slot.uid and slot.creation is Creation.DONE:
            return None
        if slot.creation is Creation.WANTED:  # an earlier leader's write arrived late
            slot.creation = Creation.DONE
        slot.uid = pod.metadata.uid
        slot.pod = pod
        self._unseen.pop(slot, None)
        return slot

    def _submit(self, write: Write) -> None:
        self._context.writer.submit(self._job.id, write)

    # Creating pods.

    def _launch(self, action: act.Launch) -> None:
        index_of = {slice_.id: index for index, slice_ in enumerate(self._job.slices)}
        gang = self._gang_by_name(action.attempt) if self._services and index_of else None
        self._pending_reason = ""
        if self._services:
            self._services.forget()
        first: list[Write] = []
        rest: list[Write] = []
        for slice_ in action.slices:
            slice_index = index_of.get(slice_.id)
            variables = list(gang.environments(slice_index)) if gang and slice_index is not None else []
            for index, host in enumerate(slice_.hosts):
                slot = self._by_key.get(PodKey(slice_.serial, host)) or self._add(slice_, index)
                slot.slice = slice_
                slot.index = index
                if slot.creation is Creation.WANTED:
                    slot.label = SPARE if slice_index is None else str(slice_index)
                    create = partial(self._create, slot, variables[index] if variables else ())
                    (first if self._workers.may_relay(slot.key) else rest).append(create)
                elif not slot.uid and slot.creation is Creation.DONE:
                    self._vanished(slot)
        # A pod that is made after its relay has connected gets its address, and never dials the controller.
        for write in first + rest:
            self._submit(write)

    def _gang_by_name(self, attempt: int) -> Gang:
        """Pods without an agent get their variables at creation, when only their DNS names are known."""
        resolved = self._resolved
        hosts = self._context.nodes.hosts
        peers = [
            [
                resolved.peer(specs.dns_name(resolved, s, h), hosts.get(name))
                for h, name in enumerate(slice_.hosts)
            ]
            for s, slice_ in enumerate(self._job.slices)
        ]
        return resolved.gang(attempt, peers, None)

    async def _create(self, slot: PodSlot, variables: Sequence[Mapping[str, str]]) -> None:
        if slot.creation is Creation.DONE or self.by_name.get(slot.name) is not slot:
            return
        client = self._context.client
        namespace = self._resolved.namespace
        chips = self._resolved.shape.chips // len(slot.slice.hosts)
        relay = self._workers.relay_of(slot.key)
        params = PodParams(slot.name, slot.key.serial, slot.host, slot.index, slot.label, chips, relay)
        slot.creation = Creation.UNDER_WAY
        try:
            if self._services:
                await self._services.ensure(int(slot.label))
            if not slot.uid:  # an earlier try may have made the pod, although its reply was lost
                with_memory = self._job.spec.memory is not None
                body = self._factory.worker_pod(params, variables, with_memory=with_memory)
                slot.uid = (await client.create(paths.pods(namespace), body, type=_Created)).metadata.uid
        except ApiError as error:
            if error.transient:
                raise
            if error.status == 409:
                slot.uid = (await client.get(paths.pods(namespace, slot.name), _Created)).metadata.uid
            elif not slot.uid:
                self._was_refused(slot, error)
                return
        slot.creation = Creation.DONE
        if slot.pod is None:
            self._unseen[slot] = False
        if slot.released:
            self._terminate(slot)

    def _was_refused(self, slot: PodSlot, error: ApiError) -> None:
        slot.creation = Creation.WANTED
        if slot.released:
            self._gone(slot)
        elif self._not_gone or any(spare.id == slot.slice.id for spare in self._job.spares):
            # A quota may only be waiting for the old pods to go, and a gang can do without a spare.
            raise error
        else:
            self._refused(f"the API server refused its pods: {error.message}")

    def _relabel(self, slices: Sequence[SliceView]) -> None:
        """A spare that was promoted, or a slice that moved into a gap, has a new index."""
        for index, slice_ in enumerate(slices):
            for slot in self._slots_of(slice_):
                if slot.label != str(index):
                    slot.label = str(index)
                    self._submit(partial(self._write_label, slot))

    async def _write_label(self, slot: PodSlot) -> None:
        patch = {"metadata": {"labels": {names.SLICE_INDEX_LABEL: slot.label}}}
        path = paths.pods(self._resolved.namespace, slot.name)
        if not slot.released:
            await ignore_gone(self._context.client.patch(path, patch, type=bytes))

    # Checking pods.

    def _report_delay(self, reason: str | None) -> None:
        if reason and reason != self._pending_reason:
            self._pending_reason = reason
            self._context.driver.tell(StartDelayed(self._job.id, reason))

    async def _read_warning(self, pod: Pod) -> None:
        """A kubelet reports a volume that it cannot mount, such as a missing Secret, only in an Event."""
        with suppress(ApiError):
            self._report_delay(await pod_status.latest_warning(self._context.client, pod))

    async def _look_for(self, slot: PodSlot) -> None:
        path = paths.pods(self._resolved.namespace, slot.name)
        if not await ignore_gone(self._context.client.get(path, bytes)) and slot in self._unseen:
            self._vanished(slot)

    async def _check_credentials(self, silent: list[PodSlot]) -> None:
        """If the coordinator's Secret was lost and made anew, agents from before can never connect."""
        credentials = self._context.identity
        slot = silent[0]
        try:
            pod = await self._context.client.get(paths.pods(self._resolved.namespace, slot.name))
        except ApiError as error:
            if error.status != 404:
                raise
            self._inherited += silent[1:]
            return
        given = [
            (v["name"], v.get("value")) for each in pod["spec"]["containers"] for v in each.get("env", ())
        ]
        token = (protocol.ENV_TOKEN, credentials.token(self._job.id, slot.name))
        if token not in given or (protocol.ENV_CA, credentials.certificate.decode()) not in given:
            why = "the coordinator's Secret was replaced, so the agents in its pods can no longer connect"
            for slice_id in {each.slice.id: None for each in silent}:
                self._context.driver.tell(SliceLost(self._job.id, slice_id, why))

    # Ending pods.

    def _release(self, slices: Sequence[SliceView]) -> None:
        for slice_ in slices:
            slots = self._slots_of(slice_)
            self._not_gone[slice_.id] = len(slots) + 1  # the extra 1 delays SliceGone until this loop ends
            for slot in slots:
                slot.slice = slice_
                slot.released = True
                if slot.creation is Creation.WANTED or (slot.creation is Creation.DONE and not slot.uid):
                    self._gone(slot)
                elif slot.creation is Creation.DONE:
                    self._terminate(slot)
            self._count_gone(slice_)

    def _abandon(self, slices: Sequence[SliceView]) -> None:
        for slot in [
            slot for slice_ in slices for slot in self._slots_of(slice_) if slot.slice.id == slice_.id
        ]:
            if self._job.finished and slot.uid:
                self._submit(partial(end_pod, self._context, self._resolved.namespace, slot.name, slot.uid))
            self._gone(slot)

    def _terminate(self, slot: PodSlot) -> None:
        """Deletes a released pod. A finished job's pods are only ended, and stay for their logs."""
        pod = slot.pod
        keep = self._job.finished and not self._job.deleted
        if not keep or (pod and not pod.spec.node_name):  # no kubelet would ever end an unbound pod
            if not slot.told_to_end and not (pod and pod.metadata.deletion_timestamp):
                self._submit(partial(self._delete, slot))
            slot.told_to_end = True
        elif pod and not pod.finished and not slot.told_to_end and not self._ends_by_itself(slot, pod):
            slot.told_to_end = True
            self._submit(partial(end_pod, self._context, self._resolved.namespace, slot.name, slot.uid))
        if pod and (pod.finished or self._context.nodes.is_down(slot.host)):
            self._gone(slot)

    def _ends_by_itself(self, slot: PodSlot, pod: Pod) -> bool:
        """An agent exits when it is told to, but sidecars never do."""
        template = self._resolved.template
        if self._context.nodes.is_down(slot.host):
            return False  # if the host comes back, its agent is in no placement and is told nothing
        if all(pod_status.worker_exits(pod, template.worker_names)):
            return len(pod.spec.containers) == len(template.workers)
        return self._resolved.has_agent and (
            pod.status.phase == "Running" or self._workers.has_connection(slot.key)
        )

    async def _delete(self, slot: PodSlot) -> None:
        path = paths.pods(self._resolved.namespace, slot.name)
        if slot.uid and not await ignore_gone(self._context.client.delete(path, slot.uid)):
            self._vanished(slot)

    def _vanished(self, slot: PodSlot) -> None:
        if self.by_name.get(slot.name) is not slot:
            return
        slot.uid = ""
        slot.pod = None
        slot.creation = Creation.DONE
        self._unseen.pop(slot, None)
        self._workers.pod_deleted(slot.key)
        if slot.released:
            self._gone(slot)

    def _gone(self, slot: PodSlot) -> None:
        """Removes the slot. If its pod still exists, that now counts against the node like any other pod."""
        if self.by_name.get(slot.name) is not slot:
            return
        del self.by_name[slot.name], self._by_key[slot.key]
        self._unseen.pop(slot, None)
        self._workers.forget(slot.key)
        if slot.pod:
            self._context.nodes.count_pod(slot.pod)
        self._count_gone(slot.slice)

    def _count_gone(self, slice_: SliceView) -> None:
        self._not_gone[slice_.id] -= 1
        if not self._not_gone[slice_.id]:
            del self._not_gone[slice_.id]
            self._context.driver.tell(SliceGone(self._job.id, slice_.id))
