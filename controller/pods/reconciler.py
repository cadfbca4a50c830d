"""A job's worker pods: creating them, ending them, and telling the core what becomes of them."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import msgspec

from sliceway.api import names
from sliceway.controller.context import Context
from sliceway.controller.pods import specs
from sliceway.controller.pods.slot import Creation, PodSlot, worker_exits
from sliceway.controller.pods.specs import PodFactory, PodParams
from sliceway.controller.runtime.work_queue import Write, ignore_gone
from sliceway.kube import paths
from sliceway.kube.client import ApiError
from sliceway.kube.objects import Pod
from sliceway.render.environment import Gang
from sliceway.scheduler.events import SliceGone, SliceLost, SliceReady
from sliceway.scheduler.model.job import Job
from sliceway.scheduler.model.slices import Slice, SlicePhase

SPARE = "spare"
Key = tuple[int, str]  # a slice's serial and a host


class _Uid(msgspec.Struct):
    uid: str


class _Created(msgspec.Struct):
    metadata: _Uid


def key_of(pod: Pod) -> Key | None:
    serial, _, host = pod.metadata.annotations.get(specs.SLOT_ANNOTATION, "").partition("/")
    return (int(serial), host) if serial.isdecimal() and len(serial) < 10 else None


async def end_pod(context: Context, namespace: str, name: str, uid: str) -> None:
    """Have the kubelet stop a pod but keep it, for its logs."""
    patch = {"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": 1}}
    try:
        await ignore_gone(context.client.patch(paths.pods(namespace, name), patch, type=bytes))
    except ApiError as error:
        if error.status != 422:  # another pod has the name now
            raise


class PodReconciler:
    def __init__(
        self, context: Context, job: Job, factory: PodFactory, refused: Callable[[str], None]
    ) -> None:
        self.by_key: dict[Key, PodSlot] = {}
        self.by_name: dict[str, PodSlot] = {}
        self._context, self._job, self._factory, self._refused = context, job, factory, refused
        self._resolved = factory.job
        self._not_ready: dict[int, int] = {}  # how many pods, by slice id
        self._not_gone: dict[int, int] = {}
        self._unseen: dict[PodSlot, bool] = {}  # created but not yet watched; true once it has been a while
        self._services: set[str] = set()  # by slice index
        self._making_service = asyncio.Lock()

    def of(self, slice_: Slice) -> list[PodSlot]:
        return [slot for host in slice_.hosts if (slot := self.by_key.get((slice_.serial, host)))]

    def adopt(self, pods: Iterable[Pod]) -> None:
        """After a change of leader: match the pods that exist to the recorded placement."""
        found = {key_of(pod): pod for pod in pods}
        for slice_ in self._job.owned.values():
            for index, host in enumerate(slice_.hosts if slice_.pods is not SlicePhase.NONE else ()):
                pod = found.get((slice_.serial, host))
                slot = self._add(slice_, index, host, pod.metadata.name if pod else None)
                if pod or slice_.pods is not SlicePhase.LAUNCHED:
                    slot.creation = Creation.DONE
                if pod:
                    slot.uid, slot.pod, slot.ip = pod.metadata.uid, pod, pod.status.pod_ip
                    slot.label = pod.metadata.labels.get(names.SLICE_INDEX_LABEL, "")

    def launch(self, slices: Sequence[Slice]) -> None:
        job = self._job
        index_of = {slice_: index for index, slice_ in enumerate(job.slices)}
        gang = None if self._resolved.has_agent or not job.slices else self._gang_by_name()
        for slice_ in slices:
            label = str(index_of.get(slice_, SPARE))
            variables = list(gang.environments(index_of[slice_])) if gang and slice_ in index_of else []
            waiting = 0
            for index, host in enumerate(slice_.hosts):
                slot = self.by_key.get((slice_.serial, host)) or self._add(slice_, index, host)
                slot.slice, slot.index = slice_, index
                waiting += not slot.ready
                if slot.creation is Creation.WANTED:
                    slot.label = label
                    self._submit(partial(self._create, slot, variables[index] if variables else ()))
                elif not slot.uid and slot.creation is Creation.DONE:
                    self.vanished(slot)
            self._not_ready[slice_.id] = waiting
            self._report_if_ready(slice_)

    def set_ready(self, slot: PodSlot, ready: bool) -> None:
        if slot.ready != ready:
            slot.ready = ready
            if slot.slice.id in self._not_ready:
                self._not_ready[slot.slice.id] += -1 if ready else 1
                self._report_if_ready(slot.slice)

    def relabel(self) -> None:
        """A spare that was promoted, or a slice that moved into a gap, has a new index."""
        for index, slice_ in enumerate(self._job.slices):
            slots = self.of(slice_)
            for slot in slots:
                if slot.label != str(index):
                    slot.label = str(index)
                    self._submit(partial(self._write_label, slot))

    def release(self, slices: Sequence[Slice]) -> list[PodSlot]:
        """Returns the berths whose pods must still be dealt with."""
        remaining = []
        for slice_ in slices:
            slots = self.of(slice_)
            self._not_ready.pop(slice_.id, None)
            self._not_gone[slice_.id] = len(slots) + 1
            for slot in slots:
                slot.slice, slot.released = slice_, True
                if slot.creation is Creation.WANTED or (slot.creation is Creation.DONE and not slot.uid):
                    self._gone(slot)
                elif slot.creation is Creation.DONE:
                    remaining.append(slot)
            self._count_gone(slice_)
        return remaining

    def dismiss(self, slot: PodSlot) -> None:
        """End a released pod. A finished job's pods stay, for their logs."""
        pod, keep = slot.pod, self._job.finished and not self._job.deleted
        if not keep or (pod and not pod.spec.node_name):  # no kubelet would ever end an unbound pod
            if not slot.told_to_end and not (pod and pod.metadata.deletion_timestamp):
                self._submit(partial(self._delete, slot))
            slot.told_to_end = True
        elif pod and not pod.finished and not slot.told_to_end and not self._ends_by_itself(slot, pod):
            slot.told_to_end = True
            self._submit(partial(end_pod, self._context, self._resolved.namespace, slot.name, slot.uid))
        if pod and (pod.finished or self._context.nodes.is_down(slot.host)):
            self._gone(slot)

    def abandon(self, slices: Sequence[Slice]) -> None:
        for slot in [slot for slice_ in slices for slot in self.of(slice_) if slot.slice is slice_]:
            if self._job.finished and slot.uid:
                self._submit(partial(end_pod, self._context, self._resolved.namespace, slot.name, slot.uid))
            self._gone(slot)

    def claim(self, pod: Pod) -> PodSlot | None:
        """The berth that this pod fills, brought up to date."""
        slot = self.by_name.get(pod.metadata.name)
        if slot is None or (slot.uid and slot.uid != pod.metadata.uid):
            return None
        if not slot.uid and slot.creation is Creation.DONE:
            return None
        if slot.creation is Creation.WANTED:  # an earlier leader's write arrived late
            slot.creation = Creation.DONE
        slot.uid, slot.pod, slot.ip = pod.metadata.uid, pod, slot.ip or pod.status.pod_ip
        self._unseen.pop(slot, None)
        return slot

    def vanished(self, slot: PodSlot) -> None:
        slot.uid, slot.pod, slot.creation = "", None, Creation.DONE
        self._unseen.pop(slot, None)
        if slot.released:
            self._gone(slot)
        else:
            why = f"pod {slot.name} on {slot.host} was deleted"
            self._context.driver.tell(SliceLost(self._job.id, slot.slice.id, why))

    def look_for_unseen(self) -> None:
        """A pod that came and went while the watch was broken leaves no event."""
        for slot in [slot for slot, overdue in self._unseen.items() if overdue][:8]:
            self._submit(partial(self._look_for, slot))
        self._unseen = dict.fromkeys(self._unseen, True)

    def remove_services(self) -> None:
        if not self._resolved.has_agent:
            selector = f"{names.JOB_UID_LABEL}={self._job.id}"
            path = paths.services(self._resolved.namespace)
            self._submit(lambda: ignore_gone(self._context.client.delete(path, labelSelector=selector)))

    def _add(self, slice_: Slice, index: int, host: str, name: str | None = None) -> PodSlot:
        name = name or specs.pod_name(self._resolved, slice_.serial, index, host)
        slot = PodSlot(slice_, host, index, name, [None] * len(self._resolved.template.workers))
        self.by_key[slice_.serial, host] = self.by_name[name] = slot
        return slot

    def _submit(self, write: Write) -> None:
        self._context.writer.submit(self._job.id, write)

    def _report_if_ready(self, slice_: Slice) -> None:
        if not self._not_ready[slice_.id]:
            self._context.driver.tell(SliceReady(self._job.id, slice_.id))

    def _gang_by_name(self) -> Gang:
        resolved, hosts = self._resolved, self._context.nodes.hosts
        peers = [
            [
                resolved.peer(specs.dns_name(resolved, s, h), hosts.get(name))
                for h, name in enumerate(slice_.hosts)
            ]
            for s, slice_ in enumerate(self._job.slices)
        ]
        return resolved.gang(self._job.next_attempt, peers, None)

    async def _create_service(self, label: str) -> None:
        """Without an agent, a slice's pods are of no use until they can find each other."""
        client, namespace = self._context.client, self._resolved.namespace
        async with self._making_service:
            if label not in self._services:
                body = specs.service(self._resolved, int(label))
                # Asked first, because a full quota refuses even a Service that exists.
                if not await ignore_gone(
                    client.get(paths.services(namespace, body["metadata"]["name"]), bytes)
                ):
                    await ignore_gone(client.create(paths.services(namespace), body, type=bytes))
                self._services.add(label)

    async def _create(self, slot: PodSlot, variables: Sequence[Mapping[str, str]]) -> None:
        if slot.creation is Creation.DONE or self.by_name.get(slot.name) is not slot:
            return
        if slot.creation is Creation.WANTED and slot.slice.pods is SlicePhase.RELEASED and not slot.uid:
            return  # its Release is on the way
        client, namespace = self._context.client, self._resolved.namespace
        chips = self._resolved.shape.chips // len(slot.slice.hosts)
        params = PodParams(slot.name, slot.slice.serial, slot.host, slot.index, slot.label, chips)
        slot.creation = Creation.UNDER_WAY
        try:
            if not self._resolved.has_agent:
                await self._create_service(slot.label)
            if not slot.uid:  # or a try whose reply was lost has made it, and a full quota would refuse it
                body = self._factory.worker_pod(params, variables)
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
            self.dismiss(slot)

    def _was_refused(self, slot: PodSlot, error: ApiError) -> None:
        slot.creation = Creation.WANTED
        if slot.released:
            self._gone(slot)
        elif self._job.leaving or slot.slice in self._job.spares:
            # A quota may only be waiting for the old pods to go; and a gang can do without a spare.
            raise error
        else:
            self._refused(f"the API server refused its pods: {error.message}")

    async def _delete(self, slot: PodSlot) -> None:
        path = paths.pods(self._resolved.namespace, slot.name)
        if slot.uid and not await ignore_gone(self._context.client.delete(path, slot.uid)):
            self._gone(slot)

    async def _write_label(self, slot: PodSlot) -> None:
        patch = {"metadata": {"labels": {names.SLICE_INDEX_LABEL: slot.label}}}
        path = paths.pods(self._resolved.namespace, slot.name)
        if not slot.released:
            await ignore_gone(self._context.client.patch(path, patch, type=bytes))

    async def _look_for(self, slot: PodSlot) -> None:
        path = paths.pods(self._resolved.namespace, slot.name)
        if not await ignore_gone(self._context.client.get(path, bytes)) and slot in self._unseen:
            self.vanished(slot)

    def _ends_by_itself(self, slot: PodSlot, pod: Pod) -> bool:
        """An agent exits when it is told to, but sidecars never do."""
        template = self._resolved.template
        if self._context.nodes.is_down(slot.host):
            return False  # if the host comes back, its agent is in no placement and is told nothing
        if all(worker_exits(pod, template.worker_names)):
            return not template.has_sidecars
        return self._resolved.has_agent and (pod.status.phase == "Running" or any(slot.links))

    def _gone(self, slot: PodSlot) -> None:
        """Whatever is left of its pod now counts against the node, like anybody's pod."""
        if self.by_name.get(slot.name) is not slot:
            return
        del self.by_name[slot.name], self.by_key[slot.slice.serial, slot.host]
        self._unseen.pop(slot, None)
        if slot.pod:
            self._context.nodes.count_pod(slot.pod)
        self._count_gone(slot.slice)

    def _count_gone(self, slice_: Slice) -> None:
        self._not_gone[slice_.id] -= 1
        if not self._not_gone[slice_.id]:
            del self._not_gone[slice_.id]
            self._context.driver.tell(SliceGone(self._job.id, slice_.id))
