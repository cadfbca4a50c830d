import msgspec
import pytest

from sliceway.simulations.engine.baselines import PROFILES
from sliceway.simulations.report import charts, tables
from sliceway.simulations.report.verdict import POLICIES, verdict
from sliceway.simulations.results.history import History, Incident
from tests.support.scenarios import job, pools, run

replace = msgspec.structs.replace


@pytest.fixture
def outcome(tmp_path):
    """A result in which 100 chip-hours went to these causes, and the rest to progress."""
    base = run(tmp_path, fleet=pools(1), jobs=[job()])

    def make(policy, wait=0, hours=100, **lost):
        kept = 100 - sum(lost.values())
        causes = {cause: lost.get(cause, 0) * hours / 100 for cause in base.fleet.unproductive_chip_hours}
        fleet = replace(
            base.fleet,
            goodput=kept / 100,
            productive_chip_hours=kept * hours / 100,
            unproductive_chip_hours=causes,
        )
        return replace(base, policy=policy, fleet=fleet, queues=[replace(base.queues[0], p95_wait=wait)])

    return make


def test_the_winner_is_named_with_the_cause_that_differs_and_not_the_largest(outcome):
    results = [outcome("sliceway", queued=20, lost=5), outcome("baseline", queued=20, lost=1, saving=1)]

    assert verdict(results) == [
        "baseline has the best goodput, 78.00% against 75.00% for sliceway, mainly because less time goes "
        "to redoing lost work (4.00 points) than under sliceway."
    ]


def test_a_tie_names_no_winner(outcome):
    assert verdict([outcome("sliceway", lost=1), outcome("baseline", saving=1.001)]) == [
        "The policies do equally well here: each has a goodput of 99.00%."
    ]
    three = [outcome("sliceway", lost=1), outcome("baseline", lost=2), outcome("baseline-tuned", lost=1)]
    assert verdict(three)[0].startswith(
        "sliceway and baseline-tuned have the best goodput, 99.00% against 98"
    )


def test_it_says_where_the_winner_does_worse(outcome):
    results = [outcome("sliceway", wait=7200, hours=50, lost=1), outcome("baseline", wait=60, lost=2)]

    assert verdict(results)[1:] == [
        "baseline gets more work done: 98 productive chip-hours against 49.5 under sliceway.",
        "Under sliceway the p95 wait for a first start is longer in queue default "
        "(2h against 1m under baseline).",
    ]


def test_it_says_when_the_winner_left_jobs_unstarted(outcome):
    winner, other = outcome("baseline", lost=1), outcome("sliceway", hours=50, lost=2)
    winner = replace(winner, jobs=[replace(winner.jobs[0], started_at=None)])

    assert verdict([other, winner])[1:] == [
        "Goodput leaves out jobs that never started: 1 under baseline, against 0 under sliceway."
    ]


def test_one_policy_gets_its_largest_losses(outcome, tmp_path):
    assert verdict([outcome("sliceway", lost=3, saving=2, starting=2)]) == [
        "Under sliceway, goodput is 93.00%; most of the rest goes to redoing lost work (3.00%) and "
        "saving checkpoints (2.00%)."
    ]
    assert verdict([outcome("sliceway")]) == ["Under sliceway, goodput is 100.00%."]
    assert "No job got chips" in verdict([run(tmp_path, fleet=pools(1), jobs=[job(slices=2)])])[0]


def test_every_policy_and_cause_has_words(outcome):
    assert POLICIES.keys() == PROFILES.keys()
    assert tables.CAUSES.keys() == outcome("sliceway").fleet.unproductive_chip_hours.keys()


def test_the_lack_of_chips_is_in_the_table_of_lost_time_and_not_in_its_chart(outcome):
    results = [outcome("sliceway", queued=2, shrunk=18, lost=1), outcome("baseline", queued=21, lost=2)]

    assert [(bars["name"], bars["x"]) for bars in charts.losses(results).figure["data"]] == [
        ("sliceway", [0.01]),
        ("baseline", [0.02]),
    ]
    assert tables.losses_table(results).rows == [
        ["redoing lost work", "1.00%", "2.00%"],
        ["waiting for chips again", "2.00%", "21.00%"],
        ["running on fewer slices", "18.00%", "0.00%"],
        ["in all", "21.00%", "23.00%"],
    ]


def test_the_timeline_counts_host_faults_apart_from_other_incidents(outcome):
    kinds = ["fault", "crash", "fault", "notice", "hang"]
    history = History(incidents=[Incident(at, kind, "host") for at, kind in enumerate(kinds)])

    caption = charts.timeline(outcome("sliceway"), history).caption

    assert "2 host faults, 1 maintenance notice, 1 worker exit and 1 hang" in caption
