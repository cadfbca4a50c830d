import pytest

from sliceway.scheduler import JobSpec, MemorySpec, Phase
from sliceway.scheduler import events as ev
from sliceway.scheduler.coordination import orders, reports
from sliceway.scheduler.coordination.save_plan import VOTING_SECONDS
from tests.support.coordinated import Coordinated


def proposed():
    """A gang at step 10, one second a step, that is being asked to save every 100."""
    run = Coordinated(checkpoints=True, checkpoint_interval=100)
    run.step(10, can_save=True)
    return run, *run.gang


def verdicts(run, host):
    return [order.commit for order in run.got(host, orders.Decide)]


def test_a_plan_is_committed_only_when_every_agent_accepts_it():
    run, first, second = proposed()
    assert run.got(second, orders.Propose)[0].plan == orders.SavePlan(100, 100)
    run.vote(first)
    assert verdicts(run, first) == []
    run.vote(second)
    assert verdicts(run, first) == verdicts(run, second) == [True]
    run.wait(60)
    run.step(70, can_save=True)
    assert len(run.got(first, orders.Propose)) == 1


@pytest.mark.parametrize("how", ["refuses", "drops", "is late"])
def test_a_plan_is_withdrawn_and_proposed_again_if_one_agent(how):
    run, first, second = proposed()
    run.vote(first)
    if how == "refuses":
        run.vote(second, accepted=False)
    elif how == "drops":
        run.disconnect(second)
        run.connect(second)
    run.wait(VOTING_SECONDS + 1 if how == "is late" else 1)
    assert verdicts(run, first) == [False]
    one, two = run.got(first, orders.Propose)
    assert one.proposal != two.proposal


@pytest.mark.parametrize("accepted", [True, False])
def test_an_agent_that_drops_between_its_vote_and_the_verdict_gets_it_on_reconnecting(accepted):
    run, first, second = proposed()
    run.vote(first)
    run.disconnect(first)
    run.vote(second, accepted)
    run.connect(first)
    assert run.got(first, orders.Decide) == run.got(second, orders.Decide)
    assert verdicts(run, first) == [accepted]


def test_a_commit_that_was_lost_on_a_dead_stream_is_repeated_although_another_ballot_followed():
    run, first, second = proposed()
    proposal = run.got(first, orders.Propose)[0].proposal
    run.vote(first)
    run.vote(second)
    run.wait(5)
    run.edit(suspend=True)
    run.disconnect(first)
    run.orders.clear()
    run.connect(first, undecided=(proposal,))
    assert [each.commit for each in run.got(first, orders.Decide) if each.proposal == proposal] == [True]


@pytest.mark.parametrize("one_heard_a_commit", [True, False])
def test_a_new_leader_finishes_the_vote_as_the_last_one_began_to(one_heard_a_commit):
    run, first, second = proposed()
    proposal = run.got(first, orders.Propose)[0].proposal
    run.change_leader()
    run.connect(first, undecided=(proposal,))
    assert verdicts(run, first) == []
    run.connect(second, **{"committed" if one_heard_a_commit else "undecided": (proposal,)})
    assert run.got(first, orders.Decide) == [orders.Decide(1, proposal, one_heard_a_commit)]


def test_a_suspended_job_stops_only_after_the_agreed_last_save():
    run, first, second = proposed()
    run.wait(5)
    run.edit(suspend=True)
    assert verdicts(run, first) == [False]
    last = run.got(first, orders.Propose)[-1].plan
    assert last.last and last.step > 10
    run.vote(first)
    run.vote(second)
    run.report(first, reports.Listing(1, 0, (last.step - 1,)))
    assert run.job.phase is Phase.RUNNING
    run.committed = (last.step,)
    run.report(first, reports.Listing(1, 0, run.committed))
    assert (run.job.phase, run.job.checkpoint_step) == (Phase.SUSPENDED, last.step)


def test_the_last_save_is_proposed_until_it_is_agreed_each_time_further_ahead():
    run, first, _ = proposed()
    run.wait(5)
    run.edit(suspend=True)
    for _ in range(6):
        run.vote(first, accepted=False)
        run.wait(1)
    steps = [order.plan.step for order in run.got(first, orders.Propose) if order.plan.last]
    assert len(steps) == 7 and steps == sorted(steps) and steps[-1] > steps[0] + 10


def test_a_gang_that_shrinks_copies_the_step_of_its_last_save_to_memory_too():
    run = Coordinated(domains=2, min_slices=1, checkpoints=True, memory=MemorySpec(1, None, steps=50))
    run.step(60, can_save=True, memory_step=50)
    run.wait(5)
    run.tell(ev.Submitted("urgent", JobSpec("urgent", run.spec.shape, priority=1)))
    in_memory, in_storage = run.got(run.gang[0], orders.Propose)
    assert (in_memory.memory, in_storage.memory, in_storage.plan.last) == (True, False, True)
    assert in_memory.plan == orders.SavePlan(in_storage.plan.step, every=1)
