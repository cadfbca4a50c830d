from sliceway.worker.agent.network.links import LARGEST_REPORT
from sliceway.worker.agent.network.merging import PendingReports
from sliceway.worker.agent.session import subject_of
from sliceway.worker.protocol import MOST_MEMBERS, MOST_REPORTS
from sliceway.worker.protocol import coordinator_pb2 as pb


def merged(*sent):
    pending = PendingReports()
    for member, report in sent:
        if report is None:
            pending.left(member)
        else:
            pending.add(member, subject_of(report), report)
    return list(pending.take())


def state(**fields):
    return pb.Report(state=pb.State(attempt=1, **fields))


def test_workers_that_stopped_when_asked_become_one_report_and_a_crash_keeps_its_details():
    stopped = [
        (member, state(asked=True, exited=True, exited_at=member, output=str(member))) for member in range(63)
    ]
    (batch,) = merged(*stopped, (63, state(exited=True, exit_code=1, exited_at=5, output="Traceback")))
    assert [list(each.members) for each in batch.reports] == [list(range(63)), [63]]
    assert (batch.reports[1].report.state.output, batch.reports[1].report.state.exited_at) == ("Traceback", 5)


def test_a_members_reports_keep_their_order_and_only_its_newest_state_is_sent():
    progress = pb.Report(progress=pb.Progress(attempt=1, step=9))
    (batch,) = merged(
        (1, state(exited=True)), (2, state(running=True)), (2, progress), (2, state(exited=True)), (2, None)
    )
    of_second = [each.report.WhichOneof("kind") for each in batch.reports if 2 in each.members]
    assert of_second == ["progress", "state", None]
    assert not any(each.report.state.running for each in batch.reports)


def test_large_reports_are_spread_over_messages_that_the_coordinator_accepts():
    batches = merged(
        *((member, state(stacks=str(member).ljust(LARGEST_REPORT - 100))) for member in range(9))
    )
    assert sum(len(batch.reports) for batch in batches) == 9
    assert max(batch.ByteSize() for batch in batches) < 1 << 20


def test_no_message_has_more_reports_than_the_coordinator_reads():
    pending = PendingReports()
    for member in range(MOST_MEMBERS):
        for proposal in range(5):
            pending.add(member, f"vote {proposal}", pb.Report(vote=pb.Vote(proposal=proposal)))
    counts = [sum(len(each.members) for each in batch.reports) for batch in pending.take()]
    assert max(counts) <= MOST_REPORTS
    assert sum(counts) == 5 * MOST_MEMBERS
