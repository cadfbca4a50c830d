"""The modelled services. Each keeps as many replicas as its schedule asks for, as a Deployment would."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sliceway.scheduler import actions, events
from sliceway.simulations.engine.event_queue import EventQueue
from sliceway.simulations.results.accounting import Meter
from sliceway.simulations.results.services import ServiceMeter
from sliceway.simulations.scenario.services import SimulatedService


@dataclass(slots=True, eq=False)
class _Service:
    simulated: SimulatedService
    meter: ServiceMeter
    replicas: dict[str, "_Replica"]  # oldest first
    unbound: dict[str, "_Replica"]
    made: int = 0


@dataclass(slots=True, eq=False)
class _Replica:
    id: str
    service: _Service
    hosts: tuple[str, ...] = ()
    is_serving: bool = False
    is_dead: bool = False  # its host has died, and Kubernetes has not noticed yet


class ServiceModel:
    """Creates and deletes replicas. One serves from `pod_start` after it is bound, and stops at once."""

    def __init__(
        self,
        services: Sequence[SimulatedService],
        pod_start: float,
        clock: EventQueue,
        meter: Meter,
        tell: Callable[[events.Event], None],
        is_dead: Callable[[str], bool],
    ) -> None:
        self._pod_start = pod_start
        self._clock = clock
        self._meter = meter
        self._tell = tell
        self._is_dead = is_dead
        self._replicas: dict[str, _Replica] = {}
        self._on_host: defaultdict[str, dict[_Replica, None]] = defaultdict(dict)
        for simulated in services:
            service = _Service(simulated, ServiceMeter(simulated.spec), {}, {})
            meter.services.append(service.meter)
            for at, count in simulated.schedule:
                clock.at(at, self._scale, service, count)

    def bind(self, order: actions.Bind) -> None:
        if replica := self._replicas.get(order.replica):
            replica.hosts = order.slice.hosts
            replica.is_dead = any(map(self._is_dead, replica.hosts))
            del replica.service.unbound[replica.id]
            for host in replica.hosts:
                self._on_host[host][replica] = None
            self._count(replica, bound=1)
            self._clock.after(self._pod_start, self._started, replica)

    def evict(self, order: actions.EvictReplica) -> None:
        if replica := self._replicas.get(order.replica):
            replica.service.meter.evictions += 1
            self._replace(replica)

    def host_died(self, host: str) -> None:
        for replica in self._on_host.get(host, ()):
            replica.is_dead = True
            self._stop_serving(replica)

    def host_failed(self, host: str) -> None:
        """Kubernetes has noticed, and replaces the host's replicas."""
        for replica in list(self._on_host.get(host, ())):
            if replica.id in self._replicas:
                self._replace(replica)

    def _scale(self, service: _Service, count: int) -> None:
        """Those that wait are deleted first, and then the youngest."""
        service.meter.change(self._clock.now, wanted=count - service.meter.wanted)
        while len(service.replicas) > count:
            self._delete(next(reversed((service.unbound or service.replicas).values())))
        while len(service.replicas) < count:
            self._create(service)

    def _create(self, service: _Service) -> None:
        spec = service.simulated.spec
        service.made += 1
        # No job has the same id, since a file that holds a NUL is refused.
        replica = _Replica(f"{spec.name}\0{service.made}", service)
        self._replicas[replica.id] = service.replicas[replica.id] = service.unbound[replica.id] = replica
        self._tell(events.ReplicaChanged(replica.id, replace(spec, name=f"{spec.name}-{service.made}")))

    def _replace(self, replica: _Replica) -> None:
        self._delete(replica)
        self._create(replica.service)

    def _delete(self, replica: _Replica) -> None:
        del self._replicas[replica.id], replica.service.replicas[replica.id]
        replica.service.unbound.pop(replica.id, None)
        self._stop_serving(replica)
        if replica.hosts:
            self._count(replica, bound=-1)
            for host in replica.hosts:
                del self._on_host[host][replica]
            self._tell(events.ReplicaTerminating(replica.id))
        self._tell(events.ReplicaGone(replica.id))

    def _started(self, replica: _Replica) -> None:
        if replica.id in self._replicas and not replica.is_dead:
            replica.is_serving = True
            replica.service.meter.change(self._clock.now, serving=1)

    def _stop_serving(self, replica: _Replica) -> None:
        if replica.is_serving:
            replica.is_serving = False
            replica.service.meter.change(self._clock.now, serving=-1)

    def _count(self, replica: _Replica, bound: int) -> None:
        replica.service.meter.change(self._clock.now, bound=bound)
        self._meter.hold(replica.service.simulated.spec, bound, self._clock.now)
