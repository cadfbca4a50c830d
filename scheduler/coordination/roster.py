"""A job's pods by slice. It tells the scheduler when a slice is ready and when a host is silent."""

from collections import Counter
from collections.abc import Iterable

from sliceway.scheduler import events as ev
from sliceway.scheduler.coordination.members import Agent, Member
from sliceway.scheduler.coordination.outbox import Outbox
from sliceway.scheduler.coordination.reports import PodKey
from sliceway.scheduler.model.slices import SliceView


class Roster:
    """The job's pods, with a count for each slice of those that are not ready yet."""

    def __init__(self, outbox: Outbox, workers_per_pod: int) -> None:
        self.members: dict[PodKey, Member] = {}
        self._outbox = outbox
        self.workers_per_pod = workers_per_pod  # of the pods that are added from now on
        self._not_ready: dict[int, int] = {}  # how many pods, by slice id
        self._was_ready: set[int] = set()  # slice ids
        self._silent = Counter[str]()  # pods, by host

    def of(self, slice_: SliceView) -> list[Member]:
        found = (self.members.get(PodKey(slice_.serial, host)) for host in slice_.hosts)
        return [member for member in found if member]

    def agents_of(self, slices: Iterable[SliceView]) -> list[Agent]:
        return [agent for slice_ in slices for member in self.of(slice_) for agent in member.agents]

    def add(self, slice_: SliceView, was_ready: bool = False) -> list[Member]:
        """When one host of a slice is swapped, the other pods carry over to the new slice."""
        for host in slice_.hosts:
            key = PodKey(slice_.serial, host)
            if key not in self.members:
                self.members[key] = Member(key, slice_.id, self.workers_per_pod)
            self.members[key].slice_id = slice_.id
        if was_ready:
            self._was_ready.add(slice_.id)
        return self.of(slice_)

    def launch(self, slice_: SliceView) -> list[Member]:
        members = self.add(slice_)
        self._not_ready[slice_.id] = sum(not member.ready for member in members)
        self._report_if_ready(slice_.id)
        return members

    def release(self, slices: Iterable[SliceView]) -> list[Member]:
        released = []
        for slice_ in slices:
            self._not_ready.pop(slice_.id, None)
            self._was_ready.discard(slice_.id)
            released += self.of(slice_)
        for member in released:
            member.released = True
            self.set_silent(member, False)
        return released

    def set_ready(self, member: Member, ready: bool) -> None:
        if member.ready != ready:
            member.ready = ready
            if member.slice_id in self._not_ready:
                self._not_ready[member.slice_id] += -1 if ready else 1
                self._report_if_ready(member.slice_id)

    def lost_contact(self, member: Member) -> None:
        """Until its slice has been ready, the launch's own deadline covers a pod."""
        self.set_ready(member, False)
        if member.slice_id in self._was_ready and not member.deleted and not member.released:
            self.set_silent(member, True)

    def set_silent(self, member: Member, silent: bool) -> None:
        if member.silent == silent:
            return
        host = member.key.host
        member.silent = silent
        self._silent[host] += 1 if silent else -1
        if not self._silent[host]:
            del self._silent[host]
            self._outbox.tell(ev.AgentReconnected(self._outbox.job, host))
        elif silent:
            self._outbox.tell(ev.AgentDisconnected(self._outbox.job, host))

    def _report_if_ready(self, slice_id: int) -> None:
        if not self._not_ready[slice_id]:
            self._was_ready.add(slice_id)
            self._outbox.tell(ev.SliceReady(self._outbox.job, slice_id))
