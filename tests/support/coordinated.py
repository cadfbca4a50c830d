"""One job on the real core and the real coordinator. The test plays its agents, and time stands still."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import count

from sliceway.scheduler import JobSpec, Scheduler, decode_record
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.coordination import Coordinator, PodKey, orders, reports
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.host import Health
from sliceway.topology.synthetic import synthetic_hosts


class Coordinated:
    """Pods appear at once and their agents connect. Agents obey Start, and Stop unless they are `stuck`."""

    def __init__(self, accelerator="v5e-4", slices=2, domains=None, **spec):
        shape = BUILTIN.shape(accelerator)
        self.spec = JobSpec("job", shape, slices=slices, **spec)
        self.hosts = {host.name: host for host in synthetic_hosts(shape, domains or slices + 1)}
        self.now = 1000.0
        self.port = 9000 if self.spec.memory else 0
        self.committed = ()
        self.stuck = set()
        self.orders = defaultdict(list)  # by host
        self.events = []
        self.states = {}
        self._keys = {}
        self._connections = {}
        self._numbers = count()
        self._lead(lambda: self.core.handle(ev.Submitted("job", self.spec), self.now))

    @property
    def job(self):
        return self.core.job("job", self.now)

    @property
    def gang(self):
        """The hosts, by rank."""
        return [host for slice_ in self.job.slices for host in slice_.hosts]

    def address(self, host):
        return f"127.1.0.{list(self.hosts).index(host) + 1}"

    def got(self, host, kind):
        return [order for order in self.orders[host] if isinstance(order, kind)]

    def start_of(self, host):
        return self.got(host, orders.WorkerStart)[-1]

    def told(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def connect(self, host, **hello):
        self._connect(host, **hello)
        self.settle()

    def disconnect(self, host):
        self.coordinator.disconnected(self._connections.pop(host), self.now)
        self.settle()

    def report(self, host, report):
        self.coordinator.received(self._connections[host], report, self.now)
        self.settle()

    def update(self, host, **changes):
        self.states[host] = replace(self.states[host], **changes)
        self.report(host, self.states[host])

    def exit(self, host, code, at=0):
        self.update(host, running=False, exited=True, exit_code=code, exited_at=at)

    def step(self, step, host=None, **fields):
        self.report(host or self.gang[0], reports.Progress(self.job.attempt, step, 1.0, **fields))

    def vote(self, host, accepted=True):
        proposal = self.got(host, orders.Propose)[-1]
        self.report(host, reports.Vote(proposal.attempt, proposal.proposal, accepted))

    def fail(self, host):
        self.coordinator.disconnected(self._connections.pop(host), self.now)
        self.tell(ev.HostChanged(replace(self.hosts[host], health=Health.FAILED)))

    def edit(self, **changes):
        self.spec = replace(self.spec, **changes)
        self.tell(ev.Edited("job", self.spec))

    def tell(self, event):
        self.settle(self.core.handle(event, self.now))

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            deadlines = (self.core.next_deadline(), self.coordinator.next_deadline(), end)
            self.now = min(each for each in deadlines if each is not None)
            self.coordinator.advance(self.now)
            self.settle()

    def change_leader(self):
        """No agent is connected afterwards."""
        record = decode_record(self.core.record("job", 1))
        self._connections.clear()
        self.orders.clear()
        self._lead(lambda: self.core.take_over([("job", self.spec, record)], self.now))

    def settle(self, actions=()):
        actions = list(actions)
        for _ in range(100):
            actions += self.core.advance(self.now) + self.core.decide(self.now)
            self.coordinator.perform(self.job, actions, self.now)
            answers = [event for action in actions for event in self._make_pods(action)]
            events, sends = self.coordinator.take()
            if not (actions or events or sends):
                return
            self.events += events
            actions = [action for event in events + answers for action in self.core.handle(event, self.now)]
            for send in sends:
                self._deliver(send)
        raise AssertionError("the job does not settle")

    def _lead(self, begin):
        self.core = Scheduler()
        for host in self.hosts.values():
            self.core.handle(ev.HostChanged(host), self.now)
        actions = begin()
        self.coordinator = Coordinator(self.job, 1, partial(self.core.is_written_off, "job"))
        for host, key in self._keys.items():
            self.coordinator.pod_changed(key, reports.PodStatus(host, self.address(host)), self.now)
        self.settle(actions)

    def _connect(self, host, **fields):
        self._connections[host] = next(self._numbers)
        hello = reports.Hello(
            self._keys[host], 0, self.address(host), self.states[host], **{"port": self.port, **fields}
        )
        assert self.coordinator.connected(self._connections[host], hello, self.now)

    def _make_pods(self, action):
        if not isinstance(action, act.Launch | act.Release):
            return []
        for key in (PodKey(slice_.serial, host) for slice_ in action.slices for host in slice_.hosts):
            if isinstance(action, act.Release):
                self.coordinator.forget(key)
            elif self._keys.get(key.host) != key:
                self._keys[key.host] = key
                self.states[key.host] = reports.AgentState(memory=reports.Inventory(port=9000))
                self.coordinator.pod_changed(key, reports.PodStatus(key.host), self.now)
                self._connect(key.host)
        return [ev.SliceGone("job", each.id) for each in action.slices if isinstance(action, act.Release)]

    def _deliver(self, send):
        hosts = {number: host for host, number in self._connections.items()}
        for index, connection in enumerate(send.to):
            if (host := hosts.get(connection)) is None:
                continue
            order, state = send.order, self.states[host]
            self.orders[host].append(order)
            answer = None
            if isinstance(order, orders.StartSlice):
                self.orders[host].append(order.workers[index])
                inventory = replace(state.memory, failure="")
                answer = self.states[host] = reports.AgentState(order.layout.attempt, True, memory=inventory)
            elif isinstance(order, orders.Stop) and state.running and host not in self.stuck:
                answer = self.states[host] = replace(state, running=False, exited=True, asked=True)
            elif isinstance(order, orders.ListCheckpoints):
                answer = reports.Listing(state.attempt, order.request, self.committed)
            if answer:
                self.coordinator.received(connection, answer, self.now)
