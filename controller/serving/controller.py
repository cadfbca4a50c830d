"""All serving pods: routes each pod and each of the core's actions to the group that it belongs to."""

import asyncio

from sliceway.controller.context import Context
from sliceway.controller.serving import volumes
from sliceway.controller.serving.budgets import BudgetCheck
from sliceway.controller.serving.group import Group
from sliceway.controller.serving.member import Member
from sliceway.kube.objects import Pod
from sliceway.kube.serving import GroupKey, ServingPod, is_own_pod
from sliceway.scheduler import actions as act

ReplicaAction = act.Bind | act.EvictReplica

SWEEP_SECONDS = 1
EXPLAINED_PER_SWEEP = 100
CLAIM_RECHECK_SECONDS = 2
CONCURRENT_CLAIM_READS = 8


class ServingController:
    """Has a `Group` for each lone pod and each LeaderWorkerSet group, until its last pod has finished."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._members: dict[str, Member] = {}  # by UID
        self._groups: dict[GroupKey, Group] = {}
        self._by_replica: dict[str, Group] = {}
        self._incomplete: dict[GroupKey, Group] = {}  # have a slice and waiting pods, which no event wakes
        self._claim_reads = asyncio.Semaphore(CONCURRENT_CLAIM_READS)
        self._reading_claims: set[str] = set()

    def take_over(self, pods: list[ServingPod]) -> None:
        """Each group is first seen whole, or one pod that is terminating could pass for all of them."""
        keys: dict[GroupKey, str] = {}
        for pod in sorted(pods, key=lambda pod: (pod.metadata.creation_timestamp, pod.metadata.name)):
            with self._context.guard.working_for(pod.metadata.uid):
                keys |= dict.fromkeys(self._store(pod), pod.metadata.uid)
        for key, uid in keys.items():
            with self._context.guard.working_for(uid):
                self._sync(key)

    def changed(self, pod: ServingPod) -> None:
        for key in self._store(pod):
            self._sync(key)

    def removed(self, pod: ServingPod) -> None:
        for key in self._drop(pod):
            self._sync(key)

    def deliver(self, actions: list[ReplicaAction]) -> None:
        """Called after each decision of the core."""
        budgets = BudgetCheck(self._context.client)
        for action in actions:
            if group := self._by_replica.get(action.replica):
                with self._context.guard.working_for(next(iter(group.members))):
                    if isinstance(action, act.Bind):
                        group.bind(action.replica, action.slice)
                    else:
                        group.evict(action, budgets)
                    self._note(next(iter(group.members.values())).group, group)
        self._explain(self._context.driver.core.take_changed_replicas())

    async def sweep(self) -> None:
        """Catches changes that have no event of their own, such as why a pod is waiting."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self._context.driver.decide()
            for key in list(self._incomplete):
                self._sync(key)
            self._explain(self._context.driver.core.take_reexplained_replicas(EXPLAINED_PER_SWEEP))

    def _explain(self, replicas: list[str]) -> None:
        for id_ in replicas:
            if group := self._by_replica.get(id_):
                with self._context.guard.working_for(next(iter(group.members))):
                    group.explain()

    def _store(self, pod: ServingPod) -> list[GroupKey]:
        """Returns the groups that the pod has changed."""
        if pod.status.phase in ("Succeeded", "Failed") or is_own_pod(pod.metadata):
            return self._drop(pod)
        uid = pod.metadata.uid
        changed = []
        if member := self._members.get(uid):
            member.update(pod)
            if member.group != pod.group and not member.node and not member.binding:
                changed = self._drop(pod)
                member = None
        if member is None:
            member = self._members[uid] = Member(self._context, pod)
            if member.group not in self._groups:
                self._groups[member.group] = Group(self._context, self._by_replica)
            self._groups[member.group].members[uid] = member

        nodes = self._context.nodes
        if member.node and not member.placement:  # it named its node itself, or another scheduler bound it
            nodes.count_pod(member.as_pod())
        else:
            nodes.quotas.count_pod(member.as_pod())
            if member.node:
                nodes.anti_affinities.count_pod(member.as_pod())
        if member.needs and not member.volumes and uid not in self._reading_claims:
            self._reading_claims.add(uid)
            self._context.spawn(self._follow_claims(member), job=uid)
        return [*changed, member.group]

    def _drop(self, pod: ServingPod) -> list[GroupKey]:
        member = self._members.pop(pod.metadata.uid, None)
        if member is None:
            return []
        member.gone = True
        self._context.nodes.forget_pod(member.as_pod())
        if is_own_pod(pod.metadata) and not member.terminating:  # relabelled: it still uses its node
            self._context.nodes.count_pod(Pod(pod.metadata, member.spec, pod.status))
        del self._groups[member.group].members[member.uid]
        return [member.group]

    def _sync(self, key: GroupKey) -> None:
        group = self._groups[key]
        group.sync()
        self._note(key, group)
        if not group.members:
            del self._groups[key]

    def _note(self, key: GroupKey, group: Group) -> None:
        if group.is_incomplete:
            self._incomplete[key] = group
        else:
            self._incomplete.pop(key, None)

    async def _follow_claims(self, member: Member) -> None:
        """Reads the pod's claims until all are bound."""
        while member.waiting and member.needs:
            async with self._claim_reads:
                found = await volumes.read_claims(
                    self._context.client, member.group.namespace, member.needs.claims
                )
            if found != member.volumes and not member.gone:
                member.volumes = found
                self._sync(member.group)
            if not found.problem and not found.to_provision:
                break
            await asyncio.sleep(CLAIM_RECHECK_SECONDS)
        else:
            member.volumes = None  # an edit may yet make the pod valid
        self._reading_claims.discard(member.uid)
