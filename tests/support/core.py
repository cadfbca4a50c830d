"""The pure core with a driver in which everything is instant, and the invariants are checked throughout."""

from dataclasses import replace

from msgspec import structs

from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler.core import Scheduler
from sliceway.scheduler.model.spec import JobSpec, QueueSpec, ReplicaSpec, Settings
from sliceway.scheduler.persistence import record
from sliceway.scheduler.views import queue_views
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.host import Health
from sliceway.topology.synthetic import synthetic_hosts


def fleet(accelerator, count, **options):
    return synthetic_hosts(BUILTIN.shape(accelerator), count, **options)


class Bench:
    """`ignored` holds kinds of action, or (kind, job) pairs, that go unanswered."""

    def __init__(self, hosts, queues=(), policy=None, **settings):
        self.policy = policy
        self.settings = Settings(**settings)
        self.core = Scheduler(self.settings, self.policy)
        self.now = 0.0
        self.log = []
        self.ignored = set()
        self.committed = {}
        self.can_save = set()
        self.protected = set()  # replicas that a PodDisruptionBudget covers
        self.listing = {}  # by job: the fields of CheckpointsListed that differ from a healthy folder's
        self.tell(*map(ev.HostChanged, hosts), *map(ev.QueueChanged, queues))

    def __getitem__(self, name):
        return self.jobs[name]

    @property
    def state(self):
        """The core's own tests may look inside it."""
        return self.core._state

    @property
    def jobs(self):
        return self.state.jobs

    def submission(self, name, accelerator, slices=1, **spec):
        return ev.Submitted(name, JobSpec(name, BUILTIN.shape(accelerator), slices=slices, **spec))

    def submit(self, name, accelerator, slices=1, **spec):
        self.tell(self.submission(name, accelerator, slices, **spec))
        return self[name]

    def edit(self, name, **changes):
        self.tell(ev.Edited(name, replace(self[name].spec, **changes)))

    def revise(self, name, keeps_pods=True, **changes):
        """An edit of the template or the size, which passes its dry run."""
        self.tell(ev.Revising(name), ev.Revised(name, replace(self[name].spec, **changes), keeps_pods))

    def define(self, name, **spec):
        self.tell(ev.QueueChanged(QueueSpec(name, **spec)))

    def host_change(self, name, **changes):
        return ev.HostChanged(replace(self.state.fleet.hosts[name], **changes))

    def set_health(self, name, health):
        self.tell(self.host_change(name, health=health, reason="" if health is Health.HEALTHY else "a test"))

    def fail(self, name):
        self.set_health(name, Health.FAILED)

    def repair(self, name):
        self.set_health(name, Health.HEALTHY)

    def finish(self, name):
        self.tell(ev.Completed(name, self[name].attempt))

    def crash(self, name, code=1, rank=0):
        job = self[name]
        host = [host for slice_ in job.slices for host in slice_.hosts][rank]
        self.tell(ev.Crashed(name, job.attempt, host, rank, code))

    def save(self, name):
        self.tell(self._saved(name))

    def wait(self, seconds):
        end = self.now + seconds
        while (deadline := self.core.next_deadline()) is not None and deadline <= end:
            self.now = deadline
            self.tell()
        self.now = end
        self.tell()

    def tell(self, *events):
        self._settle([action for event in events for action in self.core.handle(event, self.now)])

    def change_leader(self, records=None, specs=None, events=()):
        """A new core that knows only the fleet, the queues and the records. It gets `events` first."""
        old = self.state
        texts = {name: self.core.record(name, 1) for name in old.jobs} | (records or {})
        self.core = Scheduler(self.settings, self.policy)
        for event in (
            *map(ev.HostChanged, old.fleet.hosts.values()),
            *map(ev.QueueChanged, old.quotas.queues.values()),
            *(ev.PastUseRestored(name, view.past_use) for name, view in queue_views(old).items()),
        ):
            self.core.handle(event, self.now)
        specs = {name: job.spec for name, job in old.jobs.items()} | (specs or {})
        known = [(name, specs[name], record.decode(text)) for name, text in texts.items()]
        actions = self.core.take_over(known, self.now)
        for event in events:
            actions += self.core.handle(event, self.now)
        for name, replica in old.serving.replicas.items():
            hosts = replica.slice.hosts if replica.held_since is not None and replica.slice else ()
            pods = [ev.ReplicaChanged(name, replica.spec, replica.hold, replica.submitted_at, hosts)]
            for event in pods + [ev.ReplicaTerminating(name)] * (replica.stage == "Terminating"):
                actions += self.core.handle(event, self.now)
        self._settle(actions)

    def view(self, name):
        return self.core.job(name, self.now)

    def warnings(self, name):
        return {each.reason: each.message for each in self.view(name).warnings}

    def set_aside(self):
        return set(self.state.fleet.set_aside)

    def phases(self):
        return {name: job.phase.value for name, job in self.jobs.items()}

    def running(self):
        return {name for name, phase in self.phases().items() if phase == "Running"}

    def domains(self, name):
        return [slice_.domain for slice_ in self[name].slices]

    def why(self, name):
        return self.core.explain(name, self.now)

    def actions(self, kind):
        return [action for action in self.log if isinstance(action, kind)]

    def evicted(self):
        return [action.job for action in self.actions(act.Evict)]

    def shrunk(self):
        return [action.job for action in self.actions(act.Shrink)]

    def moved(self):
        return [action.job for action in self.actions(act.Move)]

    def serve(self, accelerator, *names, **spec):
        """Serving replicas appear, all at one instant."""
        shape = BUILTIN.shape(accelerator)
        self.tell(*(ev.ReplicaChanged(name, ReplicaSpec(name, shape, **spec)) for name in names))

    def replicas(self):
        return {each.id: each.stage.value for each in self.core.list_replicas()}

    def _settle(self, actions):
        for _ in range(1000):
            while actions:
                self.log.append(action := actions.pop(0))
                if not {type(action), (type(action), getattr(action, "job", ""))} & self.ignored:
                    actions += [
                        each for event in self._answers(action) for each in self.core.handle(event, self.now)
                    ]
            if not (actions := self.core.advance(self.now) or self.core.decide(self.now)):
                self.core.check_invariants(self.now)
                return
        raise AssertionError("the schedule does not settle")

    def _answers(self, action):
        match action:
            case act.Compile(job, slices):
                return [ev.Compiled(job, slices)]
            case act.Launch(job, slices):
                return [ev.SliceReady(job, slice_.id) for slice_ in slices]
            case act.Release(job, slices):
                return [ev.SliceGone(job, slice_.id) for slice_ in slices]
            case act.ListCheckpoints(job, attempt):
                found = ev.CheckpointsListed(job, attempt, tuple(self.committed.get(job, ())))
                return [structs.replace(found, **self.listing.get(job, {}))]
            case act.Start(job, attempt) if not self[job].spec.shows_progress:
                return [ev.Progressed(job, attempt, 0, can_save=job in self.can_save, steady=True)]
            case act.RecordStrikes(host, text) if host in self.state.fleet.hosts:
                return [self.host_change(host, strikes=text)]
            case act.Save(job):
                return [self._saved(job)]
            case act.Stop(job, attempt):
                return [ev.Stopped(job, attempt)]
            case act.EvictReplica(replica) if replica in self.protected:
                return [ev.EvictionRefused(replica, "it would violate the pod's disruption budget")]
            case act.EvictReplica(replica):
                return [ev.ReplicaTerminating(replica), ev.ReplicaGone(replica)]
            case act.Expire(job):
                return [ev.Deleted(job)]
        return []

    def _saved(self, name):
        steps = self.committed.setdefault(name, [])
        steps.append(max(steps, default=0) + 10)
        return ev.Saved(name, self[name].attempt, steps[-1])
