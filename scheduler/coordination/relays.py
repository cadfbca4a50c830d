"""Which agents relay for which, so that the controller holds one stream for each group of hosts.

None of this is recorded. Relays keep their members while no controller runs, so a new leader learns the
groups from the Hellos, and only directs the agents that connect to it by themselves.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sliceway.scheduler.coordination.members import Agent, Member
from sliceway.scheduler.coordination.orders import Route
from sliceway.scheduler.coordination.outbox import Outbox

GROUP_HOSTS = 64
# In a smaller job a relay would save next to nothing, and its host's failure would delay the others.
FEWEST_HOSTS = 8


def uses_relays(hosts: int) -> bool:
    """For a job of this many hosts, spares included."""
    return hosts >= FEWEST_HOSTS


@dataclass(slots=True, eq=False)
class _Group:
    members: dict[Member, None] = field(default_factory=dict)
    relay: Agent | None = None
    candidate: Agent | None = None  # it has been told to be the relay, and is not one yet
    direct: dict[Agent, None] = field(default_factory=dict)  # connected, but not through a relay


class RelayGroups:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._group_of: dict[Member, _Group] = {}
        self._with_room: dict[_Group, None] = {}

    def plan(self, members: Iterable[Member]) -> None:
        """Puts one slice's pods in groups. Small slices share a group, and a large one fills several."""
        new = [member for member in members if member not in self._group_of]
        for first in range(0, len(new), GROUP_HOSTS):
            part = new[first : first + GROUP_HOSTS]
            group = self._group_with_room(len(part))
            for member in part:
                self._move(member, group)

    def is_first(self, member: Member) -> bool:
        """Whether to create this pod before the rest of its group, which can then be given its address."""
        group = self._group_of.get(member)
        return group is not None and group.relay is None and next(iter(group.members)) is member

    def relay_address(self, member: Member) -> str:
        group = self._group_of.get(member)
        return group.relay.endpoint if group and group.relay else ""

    def remove(self, member: Member) -> None:
        if group := self._group_of.pop(member, None):
            del group.members[member]
            for agent in member.agents:
                self._forget(group, agent)
            if group.members:
                self._with_room[group] = None
            else:
                self._with_room.pop(group, None)

    def connected(self, agent: Agent, through: Agent | None) -> None:
        """`through` is the relay that its Hello came through, which may be the agent itself."""
        member = agent.pod
        if not agent.port or member.released:
            return  # agents of the first release have no port, and always connect directly
        if through is None:
            self.plan([member])
            group = self._group_of[member]
            group.direct[agent] = None
            self._direct(group, [agent])
        elif through is agent:
            self._became_relay(agent)
        else:
            self._joined(member, through)

    def disconnected(self, agent: Agent, replaced: bool) -> None:
        """With `replaced`, a newer connection follows at once, as when a candidate becomes the relay."""
        if group := self._group_of.get(agent.pod):
            if replaced and group.candidate is agent:
                group.candidate = None
                group.direct.pop(agent, None)
            else:
                self._forget(group, agent)

    def _joined(self, member: Member, relay: Agent) -> None:
        # It may have been its group's candidate, and have obeyed an earlier order first.
        if (group := self._group_of.get(member)) and not (group.relay or group.candidate):
            self._direct(group, list(group.direct))
        if (home := self._group_of.get(relay.pod)) and not self._has_relay(member):
            self._move(member, home)

    def _became_relay(self, agent: Agent) -> None:
        group = self._group_of.get(agent.pod)
        if group is None or group.relay:
            self._move(agent.pod, group := _Group())
        group.relay = agent
        group.candidate = None
        self._direct(group, list(group.direct))

    def _direct(self, group: _Group, agents: list[Agent]) -> None:
        if group.relay:
            self._outbox.send(agents, Route(group.relay.endpoint))
        elif group.candidate is None and agents:
            group.candidate = agents[0]
            self._outbox.send([group.candidate], Route(""))

    def _forget(self, group: _Group, agent: Agent) -> None:
        group.direct.pop(agent, None)
        if agent is group.relay or agent is group.candidate:
            group.relay = None if agent is group.relay else group.relay
            group.candidate = None
            self._direct(group, [each for each in group.direct if each.pod in self._group_of])

    def _has_relay(self, member: Member) -> bool:
        group = self._group_of.get(member)
        return group is not None and group.relay is not None and group.relay.pod is member

    def _group_with_room(self, hosts: int) -> _Group:
        fitting = (group for group in reversed(self._with_room) if len(group.members) + hosts <= GROUP_HOSTS)
        return (next(fitting, None) if hosts < GROUP_HOSTS else None) or _Group()

    def _move(self, member: Member, group: _Group) -> None:
        if self._group_of.get(member) is group:
            return
        self.remove(member)
        self._group_of[member] = group
        group.members[member] = None
        if len(group.members) < GROUP_HOSTS:
            self._with_room[group] = None
        else:
            self._with_room.pop(group, None)
