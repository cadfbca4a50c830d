"""A job's worker pods: creating them, ending them, and telling the core what becomes of them."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import msgspec

from sliceway.api import names
from sliceway.controller.context import Context
from sliceway.controller.pods import specs
from sliceway.controller.pods.slot import Berth, Creation, worker_exits
from sliceway.controller.pods.specs import PodFactory, Seat
from sliceway.controller.runtime.work_queue import Write, unless_gone
from sliceway.kube import paths
from sliceway.kube.client import ApiError
from sliceway.kube.objects import Pod
from sliceway.render.environment import Gang
from sliceway.scheduler.events import SliceGone, SliceLost, SliceReady
from sliceway.scheduler.model.job import Job
from sliceway.scheduler.model.slices import Pods, Slice

SPARE = "spare"
Key = tuple[int, str]  # a slice's serial and a host


class _Uid(msgspec.Struct):
    uid: str


class _Created(msgspec.Struct):
    metadata: _Uid


def key_of(pod: Pod) -> Key | None:
    serial, _, host = pod.metadata.annotations.get(specs.BERTH_ANNOTATION, "").partition("/")
    return (int(serial), host) if serial.isdecimal() and len(serial) < 10 else None


async def end_pod(context: Context, namespace: str, name: str, uid: str) -> None:
    """Have the kubelet stop a pod but keep it, for its logs."""
    patch = {"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": 1}}
    try:
        await unless_gone(context.client.patch(paths.pods(namespace, name), patch, type=bytes))
    except ApiError as error:
        if error.status != 422:  # another pod has the name now
            raise


class Berths:
    def __init__(
        self, context: Context, job: Job, factory: PodFactory, refused: Callable[[str], None]
    ) -> None:
        self.by_key: dict[Key, Berth] = {}
        self.by_name: dict[str, Berth] = {}
        self._context, self._job, self._factory, self._refused = context, job, factory, refused
        self._blueprint = factory.job
        self._not_ready: dict[int, int] = {}  # how many pods, by slice id
        self._not_gone: dict[int, int] = {}
        self._unseen: dict[Berth, bool] = {}  # created but not yet watched; true once it has been a while
        self._services: set[str] = set()  # by slice index
        self._making_service = asyncio.Lock()

    def of(self, piece: Slice) -> list[Berth]:
        return [berth for host in piece.hosts if (berth := self.by_key.get((piece.serial, host)))]

    def adopt(self, pods: Iterable[Pod]) -> None:
        """After a change of leader: match the pods that exist to the recorded placement."""
        found = {key_of(pod): pod for pod in pods}
        for piece in self._job.owned.values():
            for index, host in enumerate(piece.hosts if piece.pods is not Pods.NONE else ()):
                pod = found.get((piece.serial, host))
                berth = self._add(piece, index, host, pod.metadata.name if pod else None)
                if pod or piece.pods is not Pods.LAUNCHED:
                    berth.creation = Creation.DONE
                if pod:
                    berth.uid, berth.pod, berth.ip = pod.metadata.uid, pod, pod.status.pod_ip
                    berth.label = pod.metadata.labels.get(names.SLICE_INDEX_LABEL, "")

    def launch(self, slices: Sequence[Slice]) -> None:
        job = self._job
        index_of = {piece: index for index, piece in enumerate(job.slices)}
        gang = None if self._blueprint.has_agent or not job.slices else self._gang_by_name()
        for piece in slices:
            label = str(index_of.get(piece, SPARE))
            variables = list(gang.environments(index_of[piece])) if gang and piece in index_of else []
            waiting = 0
            for index, host in enumerate(piece.hosts):
                berth = self.by_key.get((piece.serial, host)) or self._add(piece, index, host)
                berth.slice, berth.index = piece, index
                waiting += not berth.ready
                if berth.creation is Creation.WANTED:
                    berth.label = label
                    self._submit(partial(self._create, berth, variables[index] if variables else ()))
                elif not berth.uid and berth.creation is Creation.DONE:
                    self.vanished(berth)
            self._not_ready[piece.id] = waiting
            self._report_if_ready(piece)

    def set_ready(self, berth: Berth, ready: bool) -> None:
        if berth.ready != ready:
            berth.ready = ready
            if berth.slice.id in self._not_ready:
                self._not_ready[berth.slice.id] += -1 if ready else 1
                self._report_if_ready(berth.slice)

    def relabel(self) -> None:
        """A spare that was promoted, or a slice that moved into a gap, has a new index."""
        for index, piece in enumerate(self._job.slices):
            berths = self.of(piece)
            for berth in berths:
                if berth.label != str(index):
                    berth.label = str(index)
                    self._submit(partial(self._write_label, berth))

    def release(self, slices: Sequence[Slice]) -> list[Berth]:
        """Returns the berths whose pods must still be dealt with."""
        remaining = []
        for piece in slices:
            berths = self.of(piece)
            self._not_ready.pop(piece.id, None)
            self._not_gone[piece.id] = len(berths) + 1
            for berth in berths:
                berth.slice, berth.released = piece, True
                if berth.creation is Creation.WANTED or (berth.creation is Creation.DONE and not berth.uid):
                    self._gone(berth)
                elif berth.creation is Creation.DONE:
                    remaining.append(berth)
            self._count_gone(piece)
        return remaining

    def dismiss(self, berth: Berth) -> None:
        """End a released pod. A finished job's pods stay, for their logs."""
        pod, keep = berth.pod, self._job.finished and not self._job.deleted
        if not keep or (pod and not pod.spec.node_name):  # no kubelet would ever end an unbound pod
            if not berth.told_to_end and not (pod and pod.metadata.deletion_timestamp):
                self._submit(partial(self._delete, berth))
            berth.told_to_end = True
        elif pod and not pod.finished and not berth.told_to_end and not self._ends_by_itself(berth, pod):
            berth.told_to_end = True
            self._submit(partial(end_pod, self._context, self._blueprint.namespace, berth.name, berth.uid))
        if pod and (pod.finished or self._context.nodes.is_down(berth.host)):
            self._gone(berth)

    def abandon(self, slices: Sequence[Slice]) -> None:
        for berth in [berth for piece in slices for berth in self.of(piece) if berth.slice is piece]:
            if self._job.finished and berth.uid:
                self._submit(
                    partial(end_pod, self._context, self._blueprint.namespace, berth.name, berth.uid)
                )
            self._gone(berth)

    def claim(self, pod: Pod) -> Berth | None:
        """The berth that this pod fills, brought up to date."""
        berth = self.by_name.get(pod.metadata.name)
        if berth is None or (berth.uid and berth.uid != pod.metadata.uid):
            return None
        if not berth.uid and berth.creation is Creation.DONE:
            return None
        if berth.creation is Creation.WANTED:  # an earlier leader's write arrived late
            berth.creation = Creation.DONE
        berth.uid, berth.pod, berth.ip = pod.metadata.uid, pod, berth.ip or pod.status.pod_ip
        self._unseen.pop(berth, None)
        return berth

    def vanished(self, berth: Berth) -> None:
        berth.uid, berth.pod, berth.creation = "", None, Creation.DONE
        self._unseen.pop(berth, None)
        if berth.released:
            self._gone(berth)
        else:
            why = f"pod {berth.name} on {berth.host} was deleted"
            self._context.driver.tell(SliceLost(self._job.id, berth.slice.id, why))

    def look_for_unseen(self) -> None:
        """A pod that came and went while the watch was broken leaves no event."""
        for berth in [berth for berth, overdue in self._unseen.items() if overdue][:8]:
            self._submit(partial(self._look_for, berth))
        self._unseen = dict.fromkeys(self._unseen, True)

    def remove_services(self) -> None:
        if not self._blueprint.has_agent:
            selector = f"{names.JOB_UID_LABEL}={self._job.id}"
            path = paths.services(self._blueprint.namespace)
            self._submit(lambda: unless_gone(self._context.client.delete(path, labelSelector=selector)))

    def _add(self, piece: Slice, index: int, host: str, name: str | None = None) -> Berth:
        name = name or specs.pod_name(self._blueprint, piece.serial, index, host)
        berth = Berth(piece, host, index, name, [None] * len(self._blueprint.template.workers))
        self.by_key[piece.serial, host] = self.by_name[name] = berth
        return berth

    def _submit(self, write: Write) -> None:
        self._context.writer.submit(self._job.id, write)

    def _report_if_ready(self, piece: Slice) -> None:
        if not self._not_ready[piece.id]:
            self._context.driver.tell(SliceReady(self._job.id, piece.id))

    def _gang_by_name(self) -> Gang:
        blueprint, hosts = self._blueprint, self._context.nodes.hosts
        peers = [
            [
                blueprint.peer(specs.dns_name(blueprint, s, h), hosts.get(name))
                for h, name in enumerate(piece.hosts)
            ]
            for s, piece in enumerate(self._job.slices)
        ]
        return blueprint.gang(self._job.next_attempt, peers, None)

    async def _create_service(self, label: str) -> None:
        """Without an agent, a slice's pods are of no use until they can find each other."""
        client, namespace = self._context.client, self._blueprint.namespace
        async with self._making_service:
            if label not in self._services:
                body = specs.service(self._blueprint, int(label))
                # Asked first, because a full quota refuses even a Service that exists.
                if not await unless_gone(
                    client.get(paths.services(namespace, body["metadata"]["name"]), bytes)
                ):
                    await unless_gone(client.create(paths.services(namespace), body, type=bytes))
                self._services.add(label)

    async def _create(self, berth: Berth, variables: Sequence[Mapping[str, str]]) -> None:
        if berth.creation is Creation.DONE or self.by_name.get(berth.name) is not berth:
            return
        if berth.creation is Creation.WANTED and berth.slice.pods is Pods.RELEASED and not berth.uid:
            return  # its Release is on the way
        client, namespace = self._context.client, self._blueprint.namespace
        chips = self._blueprint.shape.chips // len(berth.slice.hosts)
        seat = Seat(berth.name, berth.slice.serial, berth.host, berth.index, berth.label, chips)
        berth.creation = Creation.UNDER_WAY
        try:
            if not self._blueprint.has_agent:
                await self._create_service(berth.label)
            if not berth.uid:  # or a try whose reply was lost has made it, and a full quota would refuse it
                body = self._factory.worker_pod(seat, variables)
                berth.uid = (await client.create(paths.pods(namespace), body, type=_Created)).metadata.uid
        except ApiError as error:
            if error.transient:
                raise
            if error.status == 409:
                berth.uid = (await client.get(paths.pods(namespace, berth.name), _Created)).metadata.uid
            elif not berth.uid:
                self._was_refused(berth, error)
                return
        berth.creation = Creation.DONE
        if berth.pod is None:
            self._unseen[berth] = False
        if berth.released:
            self.dismiss(berth)

    def _was_refused(self, berth: Berth, error: ApiError) -> None:
        berth.creation = Creation.WANTED
        if berth.released:
            self._gone(berth)
        elif self._job.leaving or berth.slice in self._job.spares:
            # A quota may only be waiting for the old pods to go; and a gang can do without a spare.
            raise error
        else:
            self._refused(f"the API server refused its pods: {error.message}")

    async def _delete(self, berth: Berth) -> None:
        path = paths.pods(self._blueprint.namespace, berth.name)
        if berth.uid and not await unless_gone(self._context.client.delete(path, berth.uid)):
            self._gone(berth)

    async def _write_label(self, berth: Berth) -> None:
        patch = {"metadata": {"labels": {names.SLICE_INDEX_LABEL: berth.label}}}
        path = paths.pods(self._blueprint.namespace, berth.name)
        if not berth.released:
            await unless_gone(self._context.client.patch(path, patch, type=bytes))

    async def _look_for(self, berth: Berth) -> None:
        path = paths.pods(self._blueprint.namespace, berth.name)
        if not await unless_gone(self._context.client.get(path, bytes)) and berth in self._unseen:
            self.vanished(berth)

    def _ends_by_itself(self, berth: Berth, pod: Pod) -> bool:
        """An agent exits when it is told to, but sidecars never do."""
        template = self._blueprint.template
        if self._context.nodes.is_down(berth.host):
            return False  # if the host comes back, its agent is in no placement and is told nothing
        if all(worker_exits(pod, template.worker_names)):
            return not template.has_sidecars
        return self._blueprint.has_agent and (pod.status.phase == "Running" or any(berth.links))

    def _gone(self, berth: Berth) -> None:
        """Whatever is left of its pod now counts against the node, like anybody's pod."""
        if self.by_name.get(berth.name) is not berth:
            return
        del self.by_name[berth.name], self.by_key[berth.slice.serial, berth.host]
        self._unseen.pop(berth, None)
        if berth.pod:
            self._context.nodes.count_pod(berth.pod)
        self._count_gone(berth.slice)

    def _count_gone(self, piece: Slice) -> None:
        self._not_gone[piece.id] -= 1
        if not self._not_gone[piece.id]:
            del self._not_gone[piece.id]
            self._context.driver.tell(SliceGone(self._job.id, piece.id))
