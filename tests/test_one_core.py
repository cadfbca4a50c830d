"""One sequence of jobs and faults gives the same placements and evictions, simulated or on a cluster."""

import pytest
import yaml

from sliceway.simulations.engine.driver import simulate
from sliceway.simulations.results.history import Evicted, History, Placed
from sliceway.simulations.scenario.load import load_scenario
from tests.support.cluster import job, priority_class, queue

pytestmark = pytest.mark.slow

FLEET = "v5e-8=4,trn2-64=1,h100-8=2"
QUEUES = {"a": {"quota": {"v5e": 16}}, "b": {"quota": {"v5e": 16}}}
PRIORITIES = {"low": 0, "high": 100}
# One step every 1,000 simulated seconds; on the cluster, each waits for the one before to settle.
STEPS = [
    ("submit", "big", "v5e-8", 2, "a", "high"),
    ("submit", "borrower", "v5e-8", 1, "a", "low"),
    ("submit", "owner", "v5e-8", 2, "b", "low"),  # reclaims from the borrower
    ("submit", "pair", "trn2-32", 1, "a", "low"),
    ("submit", "one", "trn2-16", 1, "a", "low"),
    ("submit", "urgent", "trn2-32", 1, "a", "high"),  # evicts the job that has lost less
    ("submit", "quarter", "h100-2", 1, "b", "low"),
    ("submit", "halves", "h100-4", 2, "b", "low"),
    ("finish", "owner"),  # the borrower returns
    ("fail", "big", 1),  # moves to the free pool
    ("fail", "big", 0),  # evicts the borrower again
    ("fail", "quarter", 0),  # both jobs on that host move
    ("finish", "urgent"),
]


def simulated(folder):
    jobs, events = {}, []
    for index, (kind, name, *rest) in enumerate(STEPS):
        if kind == "submit":
            accelerator, slices, queue, priority = rest
            spec = {"accelerator": accelerator, "slices": slices, "queue": queue}
            jobs[name] = {
                "name": name,
                "submitAt": index,
                "work": 1000,
                "priority": PRIORITIES[priority],
                "spec": spec,
            }
        elif kind == "finish":
            jobs[name]["work"] = index - jobs[name]["submitAt"]
        else:
            events.append(
                {
                    "at": f"{1000 * index}s",
                    "fail": {"job": name, "slice": rest[0], "host": 0},
                    "repair": "30d",
                }
            )
    for each in jobs.values():
        each |= {key: f"{1000 * each[key]}s" for key in ("submitAt", "work")}
    scenario = {
        "duration": f"{1000 * len(STEPS)}s",
        "fleet": [
            {"domain": name, "count": int(count), "perBlock": 32}
            for name, count in (entry.split("=") for entry in FLEET.split(","))
        ],
        "queues": [{"name": name, **spec} for name, spec in QUEUES.items()],
        "jobs": list(jobs.values()),
        "events": events,
        "costs": "none",
    }
    (folder / "scenario.yaml").write_text(yaml.safe_dump(scenario))
    simulate(load_scenario(folder / "scenario.yaml"), check=True, history=(history := History()))
    return history


def expected_after(history, seconds):
    """Each job's count of evictions, and every host that it has been given so far."""
    state = {}
    for decision in (each for each in history.decisions if each.at <= seconds):
        evictions, hosts = state.get(decision.job, (0, []))
        placed = (
            [host for slice_ in decision.slices for host in slice_] if isinstance(decision, Placed) else []
        )
        state[decision.job] = (evictions + isinstance(decision, Evicted), sorted(hosts + placed))
    phases = {
        name: [phase for at, phase in changes if at <= seconds] for name, changes in history.phases.items()
    }
    return {name: (each[-1], *state.get(name, (0, []))) for name, each in phases.items() if each}


class Observer:
    def __init__(self, cluster):
        self.cluster, self.pods = cluster, {}

    def state(self):
        jobs = self.cluster.items("msj")
        for pod in self.cluster.items("pods"):
            self.pods[pod["metadata"]["labels"]["sliceway.dev/job"], pod["metadata"]["uid"]] = pod["spec"][
                "nodeName"
            ]
        return {
            (name := each["metadata"]["name"]): (
                each.get("status", {}).get("phase"),
                each.get("status", {}).get("preemptions"),
                sorted(host for key, host in self.pods.items() if key[0] == name),
            )
            for each in jobs
        }


def test_the_simulator_and_the_controller_decide_alike(cluster, tmp_path):
    history, observer = simulated(tmp_path), Observer(cluster)
    assert [each.job for each in history.decisions if isinstance(each, Evicted)] == [
        "borrower",
        "one",
        "borrower",
    ]
    cluster.apply(*(queue(name, **spec) for name, spec in QUEUES.items()))
    cluster.apply(*(priority_class(name, value) for name, value in PRIORITIES.items()))

    for index, (kind, name, *rest) in enumerate(STEPS):
        if kind == "submit":
            accelerator, slices, queue_name, priority = rest
            command = f"until [ -e {tmp_path}/{name} ]; do sleep 0.5; done"
            cluster.apply(
                job(name, command, accelerator, slices=slices, queue=queue_name, priorityClassName=priority)
            )
        elif kind == "finish":
            (tmp_path / name).touch()
        else:
            pods = cluster.pods(name, f"-l=sliceway.dev/job={name},sliceway.dev/slice-index={rest[0]}")
            cluster.fail(
                next(p for p in pods if "deletionTimestamp" not in p["metadata"])["spec"]["nodeName"]
            )
        expected = expected_after(history, 1000 * index)
        cluster.wait_for(
            lambda expected=expected: observer.state() == expected, what=f"step {index}: {expected}"
        )

    cluster.wait_for(lambda: cluster.status("a", "queue").get("used") == {"v5e": 16, "trn2": 48})
