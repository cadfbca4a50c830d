"""A short chaos run, and proof that its checker can object. The long run is `python -m benchmarks.chaos`."""

import asyncio

import pytest

from benchmarks.chaos.checker import Checker
from benchmarks.chaos.faults import FAULTS
from benchmarks.chaos.replica import errors_in
from benchmarks.chaos.run import DECK, run
from sliceway.api import names
from tests.support.serving import group_pod


@pytest.mark.slow
def test_nothing_is_lost_or_owned_twice_through_every_kind_of_fault(tmp_path):
    report = asyncio.run(run(tmp_path, seed=1, faults=len(DECK)))

    assert report.violations == []
    assert report.faults.keys() == FAULTS.keys()
    assert report.jobs["Succeeded"] > 0
    assert min(report.checkpoints, report.failed_listings, report.workers_resumed) > 0
    assert report.serving_pods_bound > 0


def job(phase, attempt=1, name="j", **status):
    return {"metadata": {"name": name, "uid": name}, "status": {"phase": phase, "attempt": attempt, **status}}


def queue(used):
    return {"metadata": {"name": "capped"}, "status": {"used": {"v5e": used}}}


def pod(name, node="n", phase="Running", job="j"):
    container = {"resources": {"limits": {"google.com/tpu": "4"}}}
    return {
        "metadata": {"name": name, "uid": name, "labels": {names.JOB_UID_LABEL: job, names.JOB_LABEL: job}},
        "spec": {"nodeName": node, "containers": [container]},
        "status": {"phase": phase},
    }


def serving_pod(rank, node, queue="serving", **status):
    made = group_pod("big", rank, 2, "v5e-8", queue=queue, nodeName=node)
    made["metadata"]["uid"] = made["metadata"]["name"]
    return made | {"status": {"phase": "Running", **status}}


def env(attempt=1, rank=0):
    return {"SLICEWAY_ATTEMPT": str(attempt), "SLICEWAY_RANK": str(rank), "SLICEWAY_WORLD_SIZE": "2"}


def objections(history):
    checker = Checker(dict.fromkeys(["n", "m", "pool0-0", "pool1-1"], 4))
    checker.expected["j"] = {"Succeeded", "Cancelled"}
    checker.bystander = "b"
    checker.podless.add("invalid")
    checker.most_chips["capped"] = {"v5e": 16}
    for event, *arguments in history:
        getattr(checker, event)(*arguments)
    checker.end_round()
    return [*checker.violations, *checker.loose_ends()]


CANCELLED = ("job_changed", job("Cancelled"))
WRONGS = {
    "chips of n have two owners": [CANCELLED, ("pod_changed", pod("a")), ("pod_changed", pod("b"))],
    "chips of n have two workers": [
        ("worker_started", pod("a"), env(rank=0)),
        ("worker_started", pod("b"), env(rank=1)),
    ],
    "attempt 1 was repeated": [("worker_started", pod("a"), env()), ("worker_started", pod("b", "m"), env())],
    "pod a ran attempt 1 after 2": [("worker_started", pod("a"), env(number)) for number in (2, 1)],
    "job j went back from attempt 2": [("job_changed", job("Running", number)) for number in (2, 1)],
    "job j went from Cancelled to Running": [CANCELLED, ("job_changed", job("Running"))],
    "job j ended Failed": [("job_changed", job("Failed"))],
    "job j succeeded, though": [("worker_ended", pod("a"), env(), True), ("job_changed", job("Succeeded"))],
    "job j was lost": [CANCELLED, ("job_removed", job("Cancelled"))],
    "job j has not ended": [("job_changed", job("Queued"))],
    "pod a is orphaned": [("pod_changed", pod("a", phase="Failed"))],
    "pod a still holds chips": [CANCELLED, ("pod_changed", pod("a"))],
    "the request a is left over": [
        CANCELLED,
        ("pod_changed", {"metadata": {"name": "a", "uid": "a", "labels": {names.PLACEHOLDER_LABEL: "j"}}}),
    ],
    # Containment.
    "the bystander b was disturbed": [("job_changed", job("Running", 2, "b", attempts=[{}, {}]))],
    "job invalid got a pod": [("pod_changed", pod("a", job="invalid"))],
    "job j used up a restart": [("worker_crashed", "j"), ("job_changed", job("Running", countedRestarts=2))],
    "job j blamed a healthy host": [
        ("host_damaged", "m"),
        (
            "job_changed",
            job("Recovering", attempts=[{"cause": "HostFault", "message": "host n went silent"}]),
        ),
    ],
    "job k failed with no cause": [("job_changed", job("Failed", name="k"))],
    # Serving.
    "chips of m have two owners": [("pod_changed", pod("a", "m")), ("pod_changed", serving_pod(0, "m"))],
    "the group of big-0-1 is split": [("pod_changed", serving_pod(n, f"pool{n}-{n}")) for n in (0, 1)],
    "serving pod big-0 was evicted": [
        ("pod_changed", serving_pod(0, "n", "capped", conditions=[{"reason": "EvictionByEvictionAPI"}]))
    ],
    # No silent step back.
    "job j stepped back in silence: attempt 1 began at 0, not 10": [("resumed", "j", 1, 0, 10)],
    "job j stepped back in silence: attempt 2 began at 10, not 20": [
        ("job_changed", job("Running", checkpointStep=20)),
        ("resumed", "j", 2, 10, 0),
    ],
    "pod a never heard of a save plan": [
        ("plan_committed", "j", 1, 7),
        ("verdict_missed", pod("a"), 1, 7, 8),
    ],
    # No edit gains what a submission could not.
    "queue capped is charged for 32": [("queue_changed", queue(used=32))],
}


@pytest.mark.parametrize("words", WRONGS)
def test_checker_objects(words):
    assert any(each.startswith(words) for each in objections(WRONGS[words]))


def test_checker_accepts_a_host_that_changes_hands_in_order():
    history = [
        ("pod_changed", pod("a")),
        ("pod_changed", pod("a", phase="Failed")),
        ("pod_changed", pod("b")),
        ("pod_removed", pod("b")),
        CANCELLED,
    ]
    assert objections(history) == []


def test_checker_accepts_a_step_back_with_a_warning_a_full_queue_and_a_withdrawn_plan():
    history = [
        ("resumed", "j", 2, 10, 20),
        ("job_changed", job("Running", 2, warnings=[{"reason": "StepBack"}])),
        ("queue_changed", queue(used=16)),
        ("verdict_missed", pod("a"), 2, 7, 8),
        ("job_changed", job("Cancelled", 2)),
    ]
    assert objections(history) == []


def test_errors_and_bare_tracebacks_in_a_log_are_found(tmp_path):
    (log := tmp_path / "log").write_text(
        '{"level": "warning", "message": "no longer leading"}\n'
        '{"level": "error", "message": "internal error"}\n'
        "Traceback (most recent call last):\n"
    )
    assert errors_in(log) == ["internal error", "Traceback (most recent call last):"]
