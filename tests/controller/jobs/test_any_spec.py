"""Any job or queue that the CRDs' schemas describe is refused with a cause, or handled, beside a healthy job.

This goes through decoding, parsing, rendering, the core and status building, with no cluster.
"""

import base64
import json
import zlib
from collections import Counter
from dataclasses import replace

import msgspec
import pytest

from sliceway import scheduler
from sliceway.api.errors import InputError
from sliceway.api.job import MUTABLE_FIELDS
from sliceway.api.queue import QueueSpec
from sliceway.api.status import MultisliceJobStatus, readable
from sliceway.api.validation import validate
from sliceway.controller.cluster.queues import QueueObject
from sliceway.controller.config import Config
from sliceway.controller.coordinator import credentials
from sliceway.controller.jobs import parsing, status
from sliceway.controller.jobs.status_writer import JobObject
from sliceway.controller.pods.specs import PodFactory
from sliceway.kube.decoding import decode
from sliceway.render.resolved_job import resolve
from sliceway.scheduler import Phase, Scheduler, actions, events
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.synthetic import synthetic_hosts
from tests.support.extremes import Extremes, to_json

CONFIG = Config.model_validate({"agent": {"image": "agent"}})
CREDENTIALS = credentials.generate()
HOSTS = [*synthetic_hosts(BUILTIN.shape("h100-8"), 3), *synthetic_hosts(BUILTIN.shape("v5e-16"), 1)]
HEALTHY = scheduler.JobSpec("healthy", BUILTIN.shape("h100-8"), queue="safe")
SAFE_QUEUE = scheduler.QueueSpec("safe", {"h100": 8})
SEEDS_PER_TEST = 100


class World:
    """The core with one healthy job, inside its queue's quota. Pods and workers obey at once."""

    def __init__(self):
        self.core = Scheduler()
        self.now = 1.8e9
        self.disturbances = []
        self.tell(*map(events.HostChanged, HOSTS))
        self.tell(events.QueueChanged(SAFE_QUEUE))
        self.tell(events.Submitted("healthy", HEALTHY))
        self.disturbances.clear()

    def tell(self, *given, check=True):
        pending = [action for event in given for action in self.core.handle(event, self.now)]
        for _ in range(100):
            while pending:
                for answer in self._answers(pending.pop(0)):
                    pending += self.core.handle(answer, self.now)
            if not (pending := self.core.advance(self.now) or self.core.decide(self.now)):
                if check:
                    self.core.check_invariants(self.now)
                return
        raise AssertionError("the schedule does not settle")

    def change_leader(self, records):
        """A new core, from `records`, which maps each job to its stored text."""
        known = [(job, self.view(job).spec, scheduler.decode_record(text)) for job, text in records.items()]
        self.core = Scheduler()
        self.tell(*map(events.HostChanged, HOSTS), events.QueueChanged(SAFE_QUEUE))
        reissued = self.core.take_over(known, self.now)
        answers = [answer for action in reissued for answer in self._answers(action)]
        self.disturbances.clear()
        self.tell(*answers, check=False)

    def wait(self, seconds):
        self.now += seconds
        self.tell()

    def status(self, job, before):
        """What the controller would store, checked against the status's model."""
        built = status.build(self.view(job), self.core.explain(job, self.now), 1, {}, before, self.now)
        scheduler.decode_record(self.core.record(job, 1))
        return MultisliceJobStatus.model_validate_json(msgspec.json.encode(built))

    def view(self, job):
        return self.core.job(job, self.now)

    def _answers(self, action):
        if getattr(action, "job", None) == "healthy":
            self.disturbances.append(action)
        match action:
            case actions.Compile(job, slices) if slices < 4:
                return [events.Compiled(job, slices)]
            case actions.Launch(job, slices):
                return [events.SliceReady(job, each.id) for each in slices]
            case actions.Release(job, slices):
                return [events.SliceGone(job, each.id) for each in slices]
            case actions.ListCheckpoints(job, attempt):
                return [events.CheckpointsListed(job, attempt, ())]
            case actions.Stop(job, attempt):
                return [events.Stopped(job, attempt)]
        return []


def as_watched(job):
    metadata = job["metadata"] | {"uid": "extreme", "namespace": "default"}
    return decode(to_json(job | {"metadata": metadata}), JobObject)


def core_spec(spec):
    """Renders everything that the controller would send for the job."""
    resolved = resolve("extreme", "default", "extreme", spec, BUILTIN)
    factory = PodFactory(resolved, CONFIG, CREDENTIALS)
    compiles = spec.compile and spec.compile.has_pod
    msgspec.json.encode([factory.dry_run_pod(None), compiles and factory.compile_pod(1, "compile")])
    admitted = factory.admitted
    return scheduler.job_spec(
        "extreme",
        spec,
        BUILTIN,
        constraints=admitted.constraints,
        quota_usage=admitted.quota_usage,
        grace=resolved.template.grace,
        checkpoint_folder=factory.checkpoint_folder,
    )


def define_queue(world, queue):
    try:
        spec = validate(QueueSpec, decode(to_json(queue), QueueObject).spec, "spec")
        world.tell(events.QueueChanged(scheduler.queue_spec("extreme", spec, BUILTIN)))
    except InputError as error:
        assert 0 < len(str(error)) < 2000


def live_through(seed):
    """Submits, edits and cancels one extreme job. Returns the phase that it had after its submission."""
    extremes = Extremes(seed)
    world = World()
    job = extremes.job("extreme")
    forged = readable(decode(to_json(extremes.status()), dict))
    status.stacks_in(forged)
    define_queue(world, extremes.queue("extreme"))
    try:
        spec = parsing.read_submission(as_watched(job))
        told = core_spec(spec)
    except InputError as error:
        spec = None
        told = parsing.placeholder_spec(as_watched(job), BUILTIN)
        world.tell(events.Submitted("extreme", told, str(error)), events.Rejected("extreme", str(error)))
        assert world.view("extreme").finished
    else:
        world.tell(events.Submitted("extreme", told))
    phase = world.status("extreme", forged).phase

    for field in MUTABLE_FIELDS if spec else ():
        job["spec"][field] = extremes.edit(field)
        spec, _ = parsing.read_edit(as_watched(job), spec)
        told = core_spec(spec)
        world.tell(events.Edited("extreme", told))
        world.wait(100)
        world.status("extreme", forged)

    world.tell(events.Edited("extreme", replace(told, cancel=True)))
    cancelled = world.view("extreme")
    assert cancelled.finished
    assert cancelled.slices == cancelled.spares == cancelled.leaving == ()
    world.tell(events.Deleted("extreme"))
    assert not world.core.knows("extreme")
    assert world.disturbances == []
    assert world.view("healthy").phase is Phase.RUNNING
    return phase


@pytest.mark.parametrize("first_seed", range(0, 3 * SEEDS_PER_TEST, SEEDS_PER_TEST))
def test_extreme_job_and_queue_affect_only_themselves(first_seed):
    phases = Counter()
    for seed in range(first_seed, first_seed + SEEDS_PER_TEST):
        try:
            phases[live_through(seed)] += 1
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
    assert phases.keys() >= {"Failed", "Queued", "Running"}, "the generator must reach every outcome"


def take_over_damaged(seed):
    """Returns how the damage showed, if it did."""
    world = World()
    spec = replace(
        HEALTHY, name="extreme", queue="default", spare_slices=1, time_limit=1000, checkpoints=True
    )
    world.tell(events.Submitted("extreme", spec))
    world.tell(events.Crashed("extreme", 1, world.view("extreme").slices[0].hosts[0], 0, 1))
    world.wait(20)
    version, _, packed = world.core.record("extreme", 1).partition(":")
    damaged = Extremes(seed).damaged(json.loads(zlib.decompress(base64.b64decode(packed))))
    text = f"{version}:{base64.b64encode(zlib.compress(json.dumps(damaged).encode())).decode()}"
    try:
        world.change_leader({"healthy": world.core.record("healthy", 1), "extreme": text})
        waiting = replace(HEALTHY, name="waiting", queue="default", slices=2)
        world.tell(events.Submitted("waiting", waiting), check=False)
    except scheduler.UnreadableRecord:
        return "unreadable"
    except scheduler.JobError as error:
        assert error.job == "extreme"
        return "an error that names the job"
    for other in ("healthy", "waiting"):
        world.status(other, {})
    assert world.disturbances == []
    return "believed"


def test_record_with_any_one_value_damaged_affects_only_its_own_job():
    assert {take_over_damaged(seed) for seed in range(300)} >= {"unreadable", "believed"}
