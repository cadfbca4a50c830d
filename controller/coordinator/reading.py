"""From agents' protobuf messages to the coordinator's reports.

A job's own program can influence these messages, so their numbers and sizes are bounded here. A value
that the API server refuses would keep the job from writing its status.
"""

import math

from sliceway.scheduler import FolderTrouble
from sliceway.scheduler.coordination import PodKey, reports
from sliceway.worker.protocol import coordinator_pb2 as pb

_LARGEST_STEP = 2**63 - 1
_LONGEST_SECONDS = 1e9
_LONGEST_PROBLEM = 500
_LONGEST_PATH = 4096
_LONGEST_OUTPUT = 2000
_LONGEST_STACKS = 16_384
_LONGEST_DIGEST = 128
_MOST_ENTRIES = 64  # checkpoints in a listing, or copies in an inventory


def read_hello(hello: pb.Hello, pod: PodKey) -> reports.Hello:
    return reports.Hello(
        pod=pod,
        worker=hello.worker,
        address=hello.ip,
        state=_state(hello.state),
        port=hello.port,
        sequence=hello.sequence,
        takes_programs=hello.takes_programs,
        undecided=tuple([each.id for each in hello.undecided_proposal[:2]]),
        committed=tuple([each.id for each in hello.committed_proposal[:2]]),
    )


def read_report(report: pb.Report) -> reports.Report | None:
    """None for a message that is out of range, or that only a later version knows."""
    match report.WhichOneof("kind"):
        case "state":
            return _state(report.state)
        case "progress":
            return _progress(report.progress)
        case "checkpoints":
            return _listing(report.checkpoints)
        case "vote":
            return reports.Vote(report.vote.attempt, report.vote.proposal, report.vote.accepted)
        case "timing":
            return reports.Timing(report.timing.attempt, _seconds(report.timing.own_seconds))
        case "want":
            return reports.WantSources(report.want.attempt)
    return None


def _state(state: pb.State) -> reports.AgentState:
    return reports.AgentState(
        attempt=state.attempt,
        running=state.running,
        exited=state.exited,
        exit_code=state.exit_code,
        asked=state.asked,
        exited_at=state.exited_at,
        output=state.output[-_LONGEST_OUTPUT:],
        error=state.error[:_LONGEST_PROBLEM],
        raised_at=state.raised_at if math.isfinite(state.raised_at) else 0,
        is_echo=state.is_echo,
        stacks=_both_ends(state.stacks, _LONGEST_STACKS),
        terminating=state.terminating,
        memory=_inventory(state.memory) if state.HasField("memory") else None,
    )


def _both_ends(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}\n...\n{text[-most // 2 :]}"


def _inventory(held: pb.Inventory) -> reports.Inventory:
    sealed = tuple(
        reports.Sealed(
            each.attempt,
            each.step,
            each.rank,
            each.world,
            each.shard_set[:_LONGEST_DIGEST],
            each.checksum[:_LONGEST_DIGEST],
            each.copies,
            each.has_local,
        )
        for each in held.sealed[:_MOST_ENTRIES]
        if each.step <= _LARGEST_STEP
    )
    kept = tuple(reports.Kept(each.attempt, each.step, each.rank) for each in held.kept[:_MOST_ENTRIES])
    return reports.Inventory(
        held.port, sealed, kept, held.problem[:_LONGEST_PROBLEM], held.failure[:_LONGEST_PROBLEM]
    )


def _progress(progress: pb.Progress) -> reports.Progress | None:
    if max(progress.step, progress.memory_step) > _LARGEST_STEP:
        return None
    return reports.Progress(
        attempt=progress.attempt,
        step=progress.step,
        step_seconds=_seconds(progress.step_seconds),
        can_save=progress.can_save,
        save_seconds=_seconds(progress.save_seconds),
        memory_step=progress.memory_step if progress.HasField("memory_step") else None,
        can_park=progress.can_park,
        memory_seconds=_seconds(progress.memory_seconds),
    )


def _listing(found: pb.Checkpoints) -> reports.Listing:
    if not found.known:
        trouble = FolderTrouble.__members__.get(_TROUBLE_NAMES.get(found.trouble, ""), FolderTrouble.UNSTATED)
        return reports.Listing(found.attempt, found.scan, None, (), trouble, found.problem[:_LONGEST_PROBLEM])
    committed = [each for each in found.committed[-_MOST_ENTRIES:] if each.step <= _LARGEST_STEP]
    steps = tuple(each.step for each in committed)
    return reports.Listing(
        found.attempt, found.scan, steps, tuple(each.path[:_LONGEST_PATH] for each in committed)
    )


_TROUBLE_NAMES: dict[int, str] = {number: name for name, number in pb.Checkpoints.Trouble.items()}


def _seconds(value: float) -> float:
    return min(max(value, 0), _LONGEST_SECONDS) if math.isfinite(value) else 0
