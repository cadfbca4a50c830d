"""Drives the release's core into every stage, and notes the job objects that its controller would store."""

from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from sliceway.api.job import MultisliceJobSpec
from sliceway.controller import status
from sliceway.scheduler import actions as act
from sliceway.scheduler import events as ev
from sliceway.scheduler import record, translate
from sliceway.scheduler.core import Scheduler
from sliceway.scheduler.job import Cause
from sliceway.scheduler.ledger import Activity
from sliceway.scheduler.lifecycle import Phase, Stage
from sliceway.scheduler.slices import Pods
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.host import Health
from tests.release.frozen import record_at
from tests.support.cluster import Json, job
from tests.support.core import Bench, fleet

START = 1_800_000_000.0
EPOCH = 3
TRAINS = {"checkpoint": {"dir": "/saved"}, "progress": {"logPattern": r"step (\d+)"}}


class Story(Bench):
    """A fleet of like domains, with jobs as users write them."""

    def __init__(self, count: int, domain: str = "v5e-16", **settings: Any) -> None:
        super().__init__(fleet(domain, count), **settings)
        self.fleet = {"domain": domain, "count": count}
        self.now = START
        self.manifests: dict[str, Json] = {}

    def add(self, name: str, priority: int = 0, **spec: Any) -> None:
        self.manifests[name] = job(name, ["python", "train.py"], **spec)
        parsed = MultisliceJobSpec.model_validate(self.manifests[name]["spec"])
        self.tell(ev.Submitted(name, translate.job_spec(name, parsed, BUILTIN, priority=priority)))

    def change(self, name: str, **spec: Any) -> None:
        self.manifests[name]["spec"] |= spec
        self.edit(name, **spec)

    def train(self, name: str) -> None:
        """Takes steps for a minute, with one save half way."""
        attempt, steps = self[name].attempt, self.committed.setdefault(name, [])
        steps.append(max(steps, default=0) + 10)
        self.wait(5)
        self.tell(ev.Progressed(name, attempt, steps[-1] - 9, can_save=True))
        self.wait(30)
        self.tell(ev.Saved(name, attempt, steps[-1], lag=1, blocked=2.5))
        self.wait(30)
        self.tell(ev.Progressed(name, attempt, steps[-1] + 5, can_save=True))

    def scene(self) -> Json:
        """The stored objects, and what the release did when it took them over itself."""
        hosts = self.core.state.fleet.hosts.values()
        jobs = {name: self._stored(name) for name in self.manifests}
        successor = Scheduler(self.settings)
        for host in hosts:
            successor.handle(ev.HostChanged(host), self.now)
        found = [
            (name, self[name].spec, record.decode(each["object"]["status"]["placement"]))
            for name, each in jobs.items()
        ]
        actions = successor.take_over(found, self.now)
        for name, each in jobs.items():
            again = record.encode(successor.jobs[name], EPOCH, self._resume_path(name))
            assert record_at(again, self.now) == record_at(each["object"]["status"]["placement"], self.now)
            each["actions"] = [type(action).__name__ for action in actions if action.job == name]
        unwell = {host.name: host.health.name for host in hosts if host.health is not Health.HEALTHY}
        return {"now": self.now, "fleet": self.fleet, "unwell": unwell, "jobs": jobs}

    def _resume_path(self, name: str) -> str:
        known = self[name]
        runs = known.stage in (Stage.RUNNING, Stage.SAVING)
        return f"/saved/{known.current.resume_step}" if runs and known.current.resume_step else ""

    def _stored(self, name: str) -> Json:
        shown = status.build(self[name], self.why(name), 1, {}, {}, self.now)
        shown["placement"] = record.encode(self[name], EPOCH, self._resume_path(name))
        manifest = self.manifests[name]
        stored = manifest | {"spec": dict(manifest["spec"]), "status": shown}
        return {"object": stored, "priority": self[name].spec.priority}


def _waiting() -> Iterator[tuple[str, Json]]:
    story = Story(2)
    compiled = {"compile": {"command": ["true"], "onFailure": "Continue"}}
    story.ignored = {(act.Compile, "compiling"), (act.Compile, "uncompiled"), (act.Launch, "launching")}
    story.add("compiling", **compiled)
    story.add("launching", **compiled)
    story.add("without-agent", agent="Disabled")
    story.add("uncompiled", **compiled)
    story.add("suspended-twice", suspend=True)
    story.wait(7)
    story.tell(ev.Compiled("uncompiled", 1, "out of memory"))
    story.change("suspended-twice", suspend=False)
    story.wait(3)
    story.change("suspended-twice", suspend=True)
    story.add("queued", slices=2)
    story.add("suspended", suspend=True)
    story.wait(20)
    yield "waiting", story.scene()


def _finished() -> Iterator[tuple[str, Json]]:
    story = Story(6)
    story.add("succeeded", ttlSecondsAfterFinished=3600, **TRAINS)
    story.add("failed", recovery={"maxRestarts": 1}, **TRAINS)
    story.add("cancelled")
    story.add("out-of-time", timeLimit="1m")
    story.add("rejected")
    story.add("paused")
    story.tell(ev.Rejected("rejected", "its template is invalid"))
    story.change("paused", suspend=True)
    story.train("succeeded")
    story.finish("succeeded")
    story.change("cancelled", cancel=True)
    story.wait(1800)  # `failed` takes no first step
    story.wait(20)
    story.tell(ev.Crashed("failed", 2, story["failed"].slices[0].hosts[1], 1, 7, "ValueError: NaN\n"))
    story.wait(20)
    yield "finished", story.scene()


def _faults() -> Iterator[tuple[str, Json]]:
    story = Story(4)
    story.add("train", slices=2, spareSlices=1, timeLimit="1d", **TRAINS)
    story.train("train")
    yield "running-with-a-spare", story.scene()

    story.ignored = {act.Stop, act.Release}
    story.fail(story["train"].slices[1].hosts[2])
    yield "stopping-after-a-host-fault", story.scene()

    story.ignored = {act.Scan, act.Release}
    story.tell(ev.Stopped("train", 1))
    yield "recovering-on-the-spare", story.scene()

    story.ignored = set()
    story.tell(*(ev.SliceGone("train", each.id) for each in story["train"].leaving))
    story.tell(ev.Scanned("train", 1, (10,)))
    story.train("train")
    story.tell(ev.SliceLost("train", story["train"].slices[0].id, "a pod was deleted"))
    story.train("train")
    story.tell(ev.Scanned("train", story["train"].attempt, None))
    yield "running-with-an-unreadable-folder", story.scene()

    story = Story(1, "gb200-12")
    story.add("train", accelerator="gb200-8", **TRAINS)
    story.train("train")
    story.fail(story["train"].slices[0].hosts[0])
    yield "one-host-swapped", story.scene()


def _crashes() -> Iterator[tuple[str, Json]]:
    story = Story(2, strikes=1)
    story.add("train", **TRAINS)
    story.train("train")
    story.crash("train", code=7, rank=2)
    yield "pending-crash", story.scene()

    story.wait(20)
    story.train("train")
    yield "host-in-quarantine", story.scene()

    story = Story(1)
    story.add("train", recovery={"maxRestarts": 9}, **TRAINS)
    story.train("train")
    story.train("train")
    story.crash("train")
    while not story["train"].unrestorable:
        story.wait(15)
        story.crash("train")
    yield "checkpoint-that-does-not-restore", story.scene()

    story = Story(1)
    story.add("train", recovery={"maxRestarts": 0}, **TRAINS)
    story.train("train")
    story.ignored = {act.Stop}
    story.crash("train")
    yield "pending-fatal-crash", story.scene()


def _planned_stops() -> Iterator[tuple[str, Json]]:
    story = Story(2)
    story.add("low", slices=2, **TRAINS)
    story.train("low")
    story.ignored = {act.Save, act.Stop, act.Release}
    story.add("high", priority=10)
    yield "eviction-saving", story.scene()

    story.save("low")
    yield "eviction-stopping", story.scene()

    story.tell(ev.Stopped("low", 1))
    yield "eviction-releasing", story.scene()

    story = Story(2)
    story.add("train", **TRAINS)
    story.train("train")
    story.ignored = {act.Save}
    story.set_health(story["train"].slices[0].hosts[0], Health.DRAINING)
    yield "saving-for-maintenance", story.scene()


def _shrinking() -> Iterator[tuple[str, Json]]:
    story = Story(4)
    story.add("elastic", slices=3, minSlices=2, compile={"command": ["true"]}, **TRAINS)
    story.add("rigid", **TRAINS)
    story.train("elastic")
    host = story["elastic"].slices[0].hosts[0]
    story.fail(host)
    story.train("elastic")
    yield "shrunken", story.scene()

    story.ignored = {act.Save}
    story.repair(host)
    yield "growing", story.scene()

    story = Story(1)
    story.add("train", **TRAINS)
    story.train("train")
    story.fail(story["train"].slices[0].hosts[0])
    yield "requeued-after-a-fault", story.scene()


def _leaves(value: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each field of a record's dataclasses, with its value and its default."""
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif is_dataclass(value):
        for field in fields(value):
            default = field.default if field.default_factory is MISSING else field.default_factory()
            inner = getattr(value, field.name)
            yield f"{type(value).__name__}.{field.name}", inner, None if default is MISSING else default
            yield from _leaves(inner)


def _check_coverage(found: dict[str, Json]) -> None:
    statuses = [each["object"]["status"] for scene in found.values() for each in scene["jobs"].values()]
    records = [record.decode(each["placement"]) for each in statuses]
    leaves = list(_leaves(records))
    always_default = {name for name, _, _ in leaves} - {
        name for name, value, usual in leaves if value != usual
    }
    slices = [each for saved in records for each in saved.slices + saved.spares + saved.leaving]
    missing = [
        always_default,
        set(Phase) - {each["phase"] for each in statuses},
        set(Stage) - {each.memory.stage for each in records},
        set(Cause) - {attempt.cause for each in records for attempt in each.memory.attempts},
        set(Activity) - {activity for each in records for activity in each.memory.ledger.seconds},
        set(Pods) - {each.pods for each in slices},
        {True, False} - {each.booked for each in slices},
        {True, False} - {each.id == each.serial for each in slices},
    ]
    assert not any(missing), missing


def scenes() -> dict[str, Json]:
    stories = (_waiting, _finished, _faults, _crashes, _planned_stops, _shrinking)
    found = {name: scene for story in stories for name, scene in story()}
    _check_coverage(found)
    return found
