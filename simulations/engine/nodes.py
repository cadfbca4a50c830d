"""The modelled hosts: which are down, and what the core has been told of that so far."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sliceway.scheduler import events
from sliceway.simulations.engine.event_queue import EventQueue
from sliceway.topology.host import Health, Host


class NodeModel:
    """Fails and repairs hosts. One can fail again while it is down, and is back after its last repair."""

    def __init__(
        self,
        hosts: Sequence[Host],
        detect: float,
        clock: EventQueue,
        tell: Callable[[events.HostChanged], None],
        on_death: Callable[[str], None],
        absent: Iterable[str] = (),
    ) -> None:
        self.undetected = Counter[str]()  # the dead hosts that the core does not know of yet
        self.absent = dict.fromkeys(absent, 0.0)  # hosts that can be rented and are not, and since when
        self._absent_seconds = 0.0  # of the absences that have ended
        self._machines = Counter[str]()  # how many machines have had each name before the present one
        self._hosts = {host.name: host for host in hosts}
        self._detect = detect
        self._clock = clock
        self._tell = tell
        self._on_death = on_death
        self._known_faults = Counter[str]()
        self._notices = Counter[str]()
        self._down_until: dict[str, float] = {}
        self._down_seconds = 0.0
        self._deaths: list[tuple[float, str]] = []  # in time order
        for host in hosts:
            if host.end:
                clock.last_at(host.end.at, self._end, host.name)

    def fail(self, host: str, repair: float) -> None:
        now = self._clock.now
        down_until = max(now, self._down_until.get(host, 0))
        self._down_seconds += max(0, now + repair - down_until)
        self._down_until[host] = max(down_until, now + repair)
        self.undetected[host] += 1
        self._deaths.append((now, host))
        self._on_death(host)
        self._clock.after(self._detect, self._on_this_machine(host, self._detected))
        # However short the fault, it killed the host's pods, and the core has to hear of that.
        repaired = self._on_this_machine(host, self._count, self._known_faults, -1)
        self._clock.after(max(repair, self._detect), repaired)

    def give_notice(self, host: str, warning: float, repair: float) -> None:
        """Marks the host as draining now, and fails it after the warning."""
        self._count(host, self._notices, 1)
        self._clock.last_at(self._clock.now + warning, self._on_this_machine(host, self.fail, repair))
        back_at = self._clock.now + warning + max(repair, self._detect)
        self._clock.last_at(back_at, self._on_this_machine(host, self._count, self._notices, -1))

    def rent(self, host: str) -> None:
        self._absent_seconds += self._clock.now - self.absent.pop(host)
        self._tell(events.HostChanged(self._hosts[host]))

    def give_back(self, host: str) -> None:
        """Its faults go with it: the next machine of this name is a sound one."""
        now = self.absent[host] = self._clock.now
        self._machines[host] += 1
        self._down_seconds -= max(0, self._down_until.pop(host, 0) - now)
        for counts in (self.undetected, self._known_faults, self._notices):
            del counts[host]

    def failed_since(self, time: float) -> list[str]:
        """The hosts that have died at or after this time, whether or not they are back."""
        return [host for _, host in self._deaths[bisect_left(self._deaths, (time, "")) :]]

    def availability(self) -> float:
        """The share of host time so far without a fault."""
        now = self._clock.now
        down = self._down_seconds - sum(max(0, until - now) for until in self._down_until.values())
        absent = self._absent_seconds + sum(now - since for since in self.absent.values())
        present = now * len(self._hosts) - absent
        return 1 - down / present if present > 0 else 1

    def _on_this_machine(self, host: str, call: Callable[..., None], *more: object) -> Callable[[], None]:
        """A call for later, which is dropped if the host has been given back by then."""
        machine = self._machines[host]
        return lambda: call(host, *more) if self._machines[host] == machine else None

    def _end(self, host: str) -> None:
        """It dies and is never repaired. That was planned, so it does not lower the availability."""
        self.undetected[host] += 1
        self._deaths.append((self._clock.now, host))
        self._on_death(host)
        self._clock.after(self._detect, self._detected, host)

    def _detected(self, host: str) -> None:
        self.undetected[host] -= 1
        if not self.undetected[host]:
            del self.undetected[host]
        self._count(host, self._known_faults, 1)

    def _count(self, name: str, counts: Counter[str], change: int) -> None:
        counts[name] += change
        host = self._hosts[name]
        if self._known_faults[name]:
            host = replace(host, health=Health.FAILED, reason="hardware fault")
        elif self._notices[name]:
            host = replace(host, health=Health.DRAINING, reason="maintenance notice")
        self._tell(events.HostChanged(host))
