"""One history of jobs and faults gives the same decisions, simulated or on a cluster.

The simulator takes one step of the history every 1,000 seconds. On the cluster, each step waits until the
last has had the outcome that the simulator predicted.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pytest

from sliceway.simulations.results.history import Evicted, History, Placed
from tests.support import scenarios
from tests.support.cluster import job, priority_class, queue
from tests.support.training import Training

pytestmark = pytest.mark.slow

FLEET = "v5e-8=4,trn2-64=1,h100-8=2"
QUEUES = {"a": {"quota": {"v5e": 16}}, "b": {"quota": {"v5e": 16}}}
PRIORITIES = {"low": 0, "high": 100}
STEP_SECONDS = 1000


@dataclass
class Submit:
    job: str
    accelerator: str
    slices: int = 1
    queue: str = "default"
    priority: str = "low"
    spec: dict[str, Any] = field(default_factory=dict)
    saves: bool = False  # it runs a trainer that saves often, and when it is asked to


@dataclass
class Finish:
    """For a job that has run without a break since its submission."""

    job: str


@dataclass
class Fail:
    """The first host of a slice fails, or gets a maintenance notice."""

    job: str
    slice: int
    notice: bool = False


@dataclass
class Repair:
    """Of the host that has been down longest."""


PREEMPTION = [
    Submit("big", "v5e-8", 2, "a", "high"),
    Submit("borrower", "v5e-8", 1, "a"),
    Submit("owner", "v5e-8", 2, "b"),  # reclaims from the borrower
    Submit("pair", "trn2-32", 1, "a"),
    Submit("one", "trn2-16", 1, "a"),
    Submit("urgent", "trn2-32", 1, "a", "high"),  # evicts the job that has lost less
    Submit("quarter", "h100-2", 1, "b"),
    Submit("halves", "h100-4", 2, "b"),
    Finish("owner"),  # the borrower returns
    Fail("big", 1),  # moves to the free pool
    Fail("big", 0),  # evicts the borrower again
    Fail("quarter", 0),  # both jobs on that host move
    Finish("urgent"),
]

RECOVERY = [
    Submit("forgetful", "v5e-8"),
    Submit("long", "h100-8", spec={"timeLimit": "2d"}),
    Submit("wide", "h100-8", 2),  # reserves both hosts
    Submit("open", "h100-8"),  # could delay it, and so waits
    Submit("overrun", "h100-8", spec={"timeLimit": "6s"}),  # is backfilled, and runs out of time
    Submit("brief", "h100-8", spec={"timeLimit": "1d"}),  # is backfilled
    Finish("long"),
    Finish("brief"),  # the wide job starts
    Submit("train", "v5e-8", 2, spec={"minSlices": 1, "spareSlices": 1}, saves=True),
    Fail("train", 0),  # the spare takes over
    Fail("train", 1),  # it shrinks
    Repair(),  # it grows
    Repair(),  # it gets a new spare
    Submit("urgent", "v5e-8", 2, priority="high"),  # takes the spare and a slice of the job that saves
    Finish("urgent"),  # it grows again
    Fail("train", 1, notice=True),  # it saves, and moves to its spare
]


class Outcome(NamedTuple):
    """What has become of one job so far."""

    phase: str
    preemptions: int
    hosts: list[str]  # of every pod that it has had
    attempts: list[tuple[int, str | None]]  # each one's slices, and where it resumed from


def simulated(steps, folder):
    jobs = {}
    events = []
    for index, step in enumerate(steps):
        now = STEP_SECONDS * index
        match step:
            case Submit():
                spec = {"slices": step.slices, "queue": step.queue, **step.spec}
                if step.saves:
                    spec["checkpoint"] = {"interval": "70s"}
                priority = PRIORITIES[step.priority]
                jobs[step.job] = (
                    now,
                    scenarios.job(
                        step.job, None, step.accelerator, submitAt=f"{now}s", priority=priority, **spec
                    ),
                )
            case Finish():
                submitted, entry = jobs[step.job]
                entry["work"] = f"{now - submitted}s"
            case Fail():
                kind = "notice" if step.notice else "fail"
                events.append((now, {"at": f"{now}s", kind: {"job": step.job, "slice": step.slice}}))
            case Repair():
                failed, event = next(each for each in events if "repair" not in each[1])
                event["repair"] = f"{now - failed}s"
    history = History()
    scenarios.run(
        folder,
        history=history,
        duration=f"{STEP_SECONDS * len(steps)}s",
        fleet=[
            {"domain": name, "count": int(count), "perBlock": 32}
            for name, count in (entry.split("=") for entry in FLEET.split(","))
        ],
        queues=[{"name": name, **spec} for name, spec in QUEUES.items()],
        jobs=[entry for _, entry in jobs.values()],
        events=[{"repair": "30d", **event} for _, event in events],
        costs="none",
    )
    return history


def predicted(history, index):
    """Each job's outcome once the step with this index has settled."""
    until = STEP_SECONDS * (index + 0.5)
    outcomes = {}
    for name, changes in history.phases.items():
        decisions = [each for each in history.decisions if each.job == name and each.at <= until]
        slices = [hosts for each in decisions if isinstance(each, Placed) for hosts in each.slices]
        attempts = [each for each in history.attempts if each.job == name and each.at <= until]
        if phases := [phase for at, phase in changes if at <= until]:
            outcomes[name] = Outcome(
                phase=phases[-1],
                preemptions=sum(isinstance(each, Evicted) for each in decisions),
                hosts=sorted(host for hosts in slices for host in hosts),
                attempts=[(each.slices, each.resumed_from) for each in attempts],
            )
    return outcomes


class Replay:
    """Takes a history's steps on the cluster."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = folder
        self.trainings = []
        self.down = []
        self.hosts = defaultdict(dict)  # by job, then by pod

    def follow(self, steps, history):
        self.cluster.apply(*(queue(name, **spec) for name, spec in QUEUES.items()))
        self.cluster.apply(*(priority_class(name, value) for name, value in PRIORITIES.items()))
        for index, step in enumerate(steps):
            self.take(step)
            expected = predicted(history, index)
            self.cluster.wait_for(
                lambda expected=expected: self.outcomes() == expected, what=f"{step}, to give {expected}"
            )
            for training in self.trainings:
                # The simulated job has saved in its newest attempt by the next step.
                training.until(lambda status: status.get("checkpointStep", 0) > status.get("resumeStep", 0))

    def take(self, step):
        match step:
            case Submit():
                self.cluster.apply(self.manifest(step))
            case Finish():
                (self.folder / step.job).touch()
            case Fail():
                labels = f"-l=sliceway.dev/job={step.job},sliceway.dev/slice-index={step.slice}"
                pods = self.cluster.pods(step.job, labels)
                host = next(pod for pod in pods if "deletionTimestamp" not in pod["metadata"])["spec"][
                    "nodeName"
                ]
                self.down.append(host)
                (self.cluster.notice if step.notice else self.cluster.fail)(host)
            case Repair():
                self.cluster.repair(self.down.pop(0))

    def manifest(self, step):
        spec = {"slices": step.slices, "queue": step.queue, "priorityClassName": step.priority, **step.spec}
        if step.saves:
            self.trainings.append(training := Training(self.cluster, self.folder, step.job))
            return training.manifest(accelerator=step.accelerator, checkpoint={"interval": "1s"}, **spec)
        command = f"until [ -e {self.folder}/{step.job} ]; do sleep 0.5; done"
        return job(step.job, command, step.accelerator, **spec)

    def outcomes(self):
        statuses = {each["metadata"]["name"]: each.get("status", {}) for each in self.cluster.items("msj")}
        for pod in self.cluster.items("pods"):
            name = pod["metadata"]["labels"]["sliceway.dev/job"]
            self.hosts[name][pod["metadata"]["uid"]] = pod["spec"]["nodeName"]
        return {
            name: Outcome(
                phase=status.get("phase"),
                preemptions=status.get("preemptions"),
                hosts=sorted(self.hosts[name].values()),
                attempts=[(each["slices"], each.get("resumeSource")) for each in status.get("attempts", ())],
            )
            for name, status in statuses.items()
        }


def evicted(history):
    return [each.job for each in history.decisions if isinstance(each, Evicted)]


def test_the_simulator_and_the_controller_place_and_evict_alike(cluster, tmp_path):
    history = simulated(PREEMPTION, tmp_path)
    assert evicted(history) == ["borrower", "one", "borrower"]

    Replay(cluster, tmp_path).follow(PREEMPTION, history)

    cluster.wait_for(lambda: cluster.status("a", "queue").get("used") == {"v5e": 16, "trn2": 48})


def test_they_agree_on_time_limits_checkpoints_spares_and_shrinking(cluster, tmp_path):
    history = simulated(RECOVERY, tmp_path)
    last = predicted(history, len(RECOVERY) - 1)
    assert evicted(history) == []
    assert last["train"].attempts == [(2, None), *((size, "Storage") for size in (2, 1, 2, 1, 2, 2))]
    phases = [last[name].phase for name in ("overrun", "brief", "wide", "open")]
    assert phases == ["Failed", "Succeeded", "Running", "Queued"]

    Replay(cluster, tmp_path).follow(RECOVERY, history)

    assert cluster.status("overrun")["reason"] == "TimeLimitExceeded"
