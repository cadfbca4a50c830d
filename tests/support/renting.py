"""The core's bench with sources of `capacity`. The test plays the autoscaler."""

from dataclasses import replace
from itertools import count

from sliceway.scheduler import CapacitySource, Method, Policy
from sliceway.scheduler import events as ev
from sliceway.topology.catalogue import BUILTIN
from tests.support.core import Bench, fleet

TIMEOUT = 1800


def source(name="pool", accelerator="v5e-16", most=8, method=Method.PENDING_PODS, timeout=TIMEOUT):
    shape = BUILTIN.shape(accelerator)
    carve = BUILTIN.family(shape.family).carve
    return CapacitySource(name, name, shape, carve, most, timeout, method, (("pool", name),))


def domain_of(source, number):
    hosts = fleet(source.shape.name, 1, first=number)
    return [replace(host, labels=dict(source.labels)) for host in hosts]


class RentingBench(Bench):
    def __init__(self, *sources, hosts=(), queues=()):
        self._numbers = count(1000)
        super().__init__(hosts, queues, Policy(capacity=sources or (source(),)))

    def requests(self, name):
        return self.core.nodes_wanted(name).requests

    def asks(self, name):
        """The source of each open request."""
        return [each.source.key for each in self.requests(name)]

    def holds(self, name):
        return len(self.core.nodes_wanted(name).held)

    def new_domain(self, index=0):
        return domain_of(self.policy.capacity[index], next(self._numbers))

    def deliver(self, index=0):
        self.tell(*map(ev.HostChanged, hosts := self.new_domain(index)))
        return hosts

    def take_back(self, hosts):
        self.tell(*(ev.HostRemoved(host.name) for host in hosts))

    def answer(self, name, answer, reason="", which=0):
        self.tell(ev.ProviderAnswered(name, self.requests(name)[which].id, answer, reason))
