"""The pods that share a slice: a lone pod, or a LeaderWorkerSet group.

`Group.sync` works from the pods as they are, not from what has just happened to them. Bound pods say in
their placements which replica of the core they are. Unbound pods join that replica's slice; if there is
none, their leader asks the core for one.
"""

import time
import uuid
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from sliceway import backoff
from sliceway.api.errors import InputError
from sliceway.controller.context import Context
from sliceway.controller.serving import needs, volumes
from sliceway.controller.serving.budgets import BudgetCheck
from sliceway.controller.serving.member import BINDINGS, Member
from sliceway.kube.client import ApiError
from sliceway.kube.serving import Placement
from sliceway.scheduler import Reason, ReplicaStage, SliceView
from sliceway.scheduler import events as ev
from sliceway.scheduler.actions import EvictReplica
from sliceway.topology.host import Health

FIRST_RETRY_SECONDS = 1
LONGEST_RETRY_SECONDS = 300
# Node autoscalers add nodes for a pod that is "Unschedulable", so only a lack of nodes is called that.
_UNSCHEDULABLE = (Reason.NO_ROOM, Reason.DOES_NOT_FIT)


@dataclass(slots=True, eq=False)
class _Replica:
    """What the core has been told of one replica, and has answered."""

    id: str
    asked: ev.ReplicaChanged | None = None
    placement: Placement | None = None
    has_pods: bool = False  # some pod has been seen bound to it
    refused: bool = False  # the core would not adopt it, so its pods count like any others
    evicting: bool = False
    terminating: bool = False


class Group:
    """Keeps the core's replicas in step with the group's pods, and carries out the core's actions."""

    def __init__(self, context: Context, by_replica: dict[str, "Group"]) -> None:
        """`by_replica` is shared by all groups, and each keeps its own replicas' entries."""
        self.members: dict[str, Member] = {}  # by UID
        self._context = context
        self._by_replica = by_replica
        self._replicas: dict[str, _Replica] = {}
        self._current: _Replica | None = None  # the one that the waiting pods are for
        self._failures = 0
        self._failure = ""  # why the last binding failed, until it is time to try again

    @property
    def is_incomplete(self) -> bool:
        """Whether it has a slice, and pods that are not on it yet."""
        placed = self._current is not None and self._current.placement is not None
        return placed and any(each.waiting for each in self.members.values())

    def sync(self) -> None:
        # 1. The bound pods.
        bound = defaultdict[str, list[Member]](list)
        for member in self.members.values():
            if member.placement:
                bound[member.placement.replica].append(member)
        for replica in list(self._replicas.values()):
            if replica.has_pods and replica.id not in bound:
                self._forget(replica)
        for id_, members in bound.items():
            self._follow(self._replicas.get(id_) or self._adopt(members), members)

        # 2. The waiting pods.
        waiting = [each for each in self.members.values() if each.waiting and each.needs]
        leader = next((each for each in waiting if each.needs and each.needs.rank == 0), None)
        current = self._current
        if current and not current.has_pods and not leader:
            self._forget(current)
        if leader and not (self._current and self._current.placement):
            self._ask(leader, waiting)
        if self._current and self._current.placement:
            self._bind_waiting(self._current, waiting)
        self.explain()

    def bind(self, id_: str, slice_: SliceView) -> None:
        """The core has given the replica its chips."""
        view = self._context.driver.core.replica(id_)
        if view is None:
            return
        self._replicas[id_].placement = Placement(
            version=1,
            replica=id_,
            queue=view.spec.queue,
            accelerator=view.spec.shape.name,
            domain=slice_.domain,
            hosts=slice_.hosts,
            chips_per_host=slice_.chips_per_host,
        )
        self.sync()

    def evict(self, order: EvictReplica, budgets: BudgetCheck) -> None:
        replica = self._replicas[order.replica]
        members = [
            each
            for each in self.members.values()
            if (placement := each.placement or each.binding) and placement.replica == replica.id
        ]
        if not members:  # nothing runs there yet, so the pods simply wait again
            self._forget(replica)
            self.sync()
        elif not replica.evicting:
            replica.evicting = True
            members.sort(key=lambda each: each.name)
            budgets.add(members, order.preemptor)
            # A request can take long, which must not keep a worker of the queue from the jobs.
            self._context.spawn(self._evict(replica, members, order, budgets))

    def explain(self) -> None:
        """Brings the waiting pods' conditions up to date."""
        current = self._current
        shared = (Reason.HELD.value, "it waits for its group's leader, which asks for the slice")
        if current and not current.placement:
            core = self._context.driver.core
            if not self._context.driver.has_decided() or core.replica(current.id) is None:
                return  # the decision brings it here again
            why = core.explain_replica(current.id, time.time())
            shared = ("Unschedulable" if why.reason in _UNSCHEDULABLE else why.reason.value, why.message)
        for member in self.members.values():
            if member.problem:
                member.say_why(Reason.INVALID.value, member.problem)
            elif member.waiting and current and current.placement:
                member.say_why(Reason.HELD.value, self._obstacle(member, current) or "it is being bound")
            elif member.waiting:
                member.say_why(*shared)

    # Telling the core.

    def _add(self, id_: str) -> _Replica:
        replica = self._replicas[id_] = _Replica(id_)
        self._by_replica[id_] = self
        return replica

    def _forget(self, replica: _Replica) -> None:
        del self._replicas[replica.id]
        if self._current is replica:
            self._current = None
        for member in self.members.values():
            if member.binding and member.binding.replica == replica.id:
                member.binding = None
        if not replica.refused:
            del self._by_replica[replica.id]
            self._context.driver.tell(ev.ReplicaGone(replica.id))

    def _ask(self, leader: Member, waiting: list[Member]) -> None:
        assert leader.needs
        replica = self._current = self._current or self._add(str(uuid.uuid4()))
        constraints = needs.common_constraints([each.constraints for each in (leader, *waiting)])
        spec = needs.replica_spec(leader.pod, leader.spec, leader.needs.shape, leader.pod.queue, constraints)
        created = leader.pod.metadata.creation_timestamp
        hold = self._failure or leader.hold or self._invalid_member()
        event = ev.ReplicaChanged(replica.id, spec, hold, created.timestamp() if created else None)
        if event != replica.asked:
            replica.asked = event
            self._context.driver.tell(event)

    def _invalid_member(self) -> str:
        invalid = (each for each in self.members.values() if each.problem and each.waiting)
        return next((f"pod {each.name} of its group is invalid: {each.problem}" for each in invalid), "")

    def _adopt(self, members: list[Member]) -> _Replica:
        """Tells the core of pods that an earlier leader bound."""
        context = self._context
        first = members[0]
        placement = first.placement
        assert placement
        id_ = placement.replica
        # Users can edit the annotation, and copy it to another pod along with the rest of a manifest.
        if not (id_ in self._by_replica or context.driver.core.knows(id_)) and (
            event := self._adoption(first)
        ):
            if self._current and not self._current.has_pods:
                self._forget(self._current)
            context.nodes.recall(event.spec.shape, [placement])
            context.driver.tell(event)
            if context.driver.core.replica(id_):
                replica = self._add(id_)
                replica.placement = placement
                self._current = self._current or replica
                return replica
        self._replicas[id_] = _Replica(id_, refused=True)
        return self._replicas[id_]

    def _adoption(self, member: Member) -> ev.ReplicaChanged | None:
        context = self._context
        placement = member.placement
        assert placement
        try:
            shape = context.catalogue.shape(placement.accelerator)
        except InputError:
            return None
        if not len(placement.hosts) == len(set(placement.hosts)) == shape.hosts:
            return None
        constraints = needs.bound_constraints(member.pod, context.catalogue.family(shape.family).resource)
        created = member.pod.metadata.creation_timestamp
        return ev.ReplicaChanged(
            placement.replica,
            needs.replica_spec(member.pod, member.spec, shape, placement.queue, constraints),
            created_at=created.timestamp() if created else None,
            hosts=placement.hosts,
        )

    def _follow(self, replica: _Replica, members: list[Member]) -> None:
        replica.has_pods = True
        for member in members:
            if replica.refused or not replica.placement or member.node not in replica.placement.hosts:
                self._context.nodes.count_pod(member.as_pod())
        if not replica.refused and not replica.terminating and all(each.terminating for each in members):
            replica.terminating = True
            if self._current is replica:
                self._current = None
            self._context.driver.tell(ev.ReplicaTerminating(replica.id))

    # Binding.

    def _bind_waiting(self, replica: _Replica, waiting: list[Member]) -> None:
        assert replica.placement
        for member in waiting:
            assert member.needs
            if member.binding:
                continue
            if not self._obstacle(member, replica):
                member.binding = replica.placement
                self._context.writer.submit(BINDINGS, partial(self._bind, member, replica))
            elif why := self._misfit(member, replica.placement):
                if member.needs.rank == 0 and not replica.has_pods:
                    self._fail(replica, why)
                    return
            elif member.volumes and member.volumes.to_provision:
                self._provision(member, replica.placement)

    def _obstacle(self, member: Member, replica: _Replica) -> str:
        """Why this pod cannot be bound to its host of the slice now."""
        assert member.needs and replica.placement
        if why := self._failure or self._misfit(member, replica.placement):
            return why
        host = replica.placement.hosts[member.needs.rank]
        if member.volumes and member.volumes.to_provision:
            return f"its claim {member.volumes.to_provision[0]} is being provisioned for {host}"
        if replica.evicting:
            return "its group is being evicted"
        # Only the leader's Binding can settle which slice the group has, should two leaders overlap.
        if member.needs.rank and not replica.has_pods:
            return "it waits for its group's leader to be bound"
        for other in self.members.values():
            taken = other.binding and other.needs and other.needs.rank == member.needs.rank
            if other is not member and (
                taken or (other.node == host and other.placement == replica.placement)
            ):
                return f"pod {other.name} of its group has {host}"
        return ""

    def _misfit(self, member: Member, placement: Placement) -> str:
        """Why the pod and its host do not suit each other."""
        assert member.needs
        if member.needs.shape.name != placement.accelerator:
            return f"it asks for {member.needs.shape.name}, but its group has a {placement.accelerator}"
        if member.hold:
            return member.hold
        name = placement.hosts[member.needs.rank]
        host = self._context.nodes.hosts.get(name)
        if host is None or host.health is Health.FAILED:
            return f"its host of the slice, {name}, is down"
        why = member.constraints.unschedulable_reason(host)
        return f"its host of the slice, {name}, {why}" if why else ""

    def _provision(self, member: Member, placement: Placement) -> None:
        assert member.needs and member.volumes
        if member.selected_node != (host := placement.hosts[member.needs.rank]):
            member.selected_node = host
            claims = member.volumes.to_provision

            async def select() -> None:
                if member.waiting and member.selected_node == host:
                    await volumes.select_node(self._context.client, member.group.namespace, claims, host)

            self._context.writer.submit(BINDINGS, select)

    async def _bind(self, member: Member, replica: _Replica) -> None:
        placement = replica.placement
        assert placement
        if not member.waiting or member.binding is not placement:
            return
        if why := member.problem or self._misfit(member, placement):  # it was edited, or this is a retry
            self._binding_failed(member, replica, why)
            return
        assert member.needs
        host = placement.hosts[member.needs.rank]
        is_first = not replica.has_pods  # the watch may show the bound pod before the reply comes
        try:
            if await member.bind(placement, host):
                self._failures = 0
                member.record(
                    "Scheduled", f"bound to {host}, in a {placement.accelerator} of {placement.domain}"
                )
                if (created := member.pod.metadata.creation_timestamp) and is_first:
                    waited = max(0, time.time() - created.timestamp())
                    self._context.metrics.replica_waits.labels(placement.queue).observe(waited)
        except ApiError as error:
            if error.transient:
                raise
            self._binding_failed(member, replica, f"the API server refused to bind it: {error.message}")

    def _binding_failed(self, member: Member, replica: _Replica, why: str) -> None:
        if member.binding is replica.placement:
            member.binding = None
            self._fail(replica, why)
            self.explain()

    def _fail(self, replica: _Replica, why: str) -> None:
        """Gives an unused slice back, and waits before the next try, which may shrink a job again."""
        self._failures += 1
        self._failure = why
        delay = backoff.delay(self._failures, FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
        self._context.guard.call_later(delay, self._try_again)
        if not replica.has_pods and replica.id in self._replicas:
            self._forget(replica)
            self.sync()

    def _try_again(self) -> None:
        self._failure = ""
        self.sync()

    # Evicting.

    async def _evict(
        self, replica: _Replica, members: list[Member], order: EvictReplica, budgets: BudgetCheck
    ) -> None:
        context = self._context
        try:
            refusal = await budgets.refusal(members)
            if not refusal and await self._evict_pods(replica, members, order):
                context.metrics.evictions.labels("evicted").inc()
                return
        except ApiError as error:
            refusal = error.message
        if refusal:
            context.metrics.evictions.labels("refused").inc()
            members[0].record("EvictionRefused", f"not {order.message}: {refusal}")
            if replica.id in self._replicas and not replica.terminating:
                context.driver.tell(ev.EvictionRefused(replica.id, refusal))
        replica.evicting = False
        self.sync()

    async def _evict_pods(self, replica: _Replica, members: list[Member], order: EvictReplica) -> bool:
        """Returns False, and evicts none, if the core has given up waiting."""
        if len(members) > 1:  # a webhook that protects one pod must not leave the group half evicted
            for member in members:
                await member.evict(order.longest_grace, dry_run=True)
        view = self._context.driver.core.replica(replica.id)
        if view is None or view.stage is not ReplicaStage.EVICTING:
            return False
        for member in members:
            await member.evict(order.longest_grace)
            member.record("Evicted", order.message, warning=True)
        return True
