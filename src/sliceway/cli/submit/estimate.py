"""`submit --estimate`: when the jobs would start, and what they would evict."""

import math
from collections.abc import Sequence

from sliceway.api.durations import format_duration
from sliceway.api.names import format_time
from sliceway.cli.terminal import Format, print_data, print_out
from sliceway.kube.client import Client, Json
from sliceway.operations.forecast import Estimate, NewJob, assumptions, estimate, read_state
from sliceway.words import abridged, as_line, counted


async def show(client: Client, jobs: Sequence[NewJob], output: Format | None) -> None:
    state = await read_state(client, jobs[0].namespace)
    estimates = list(zip(jobs, estimate(state, jobs), strict=True))
    assumed = assumptions(state)
    data = {"jobs": [_as_json(job, each, state.view.now) for job, each in estimates], "assumed": assumed}
    if print_data(data, output):
        return
    for job, each in estimates:
        print_out(f"{job.name} {as_line(describe(each))}")
    print_out("\nNothing was submitted. The estimate assumes that:")
    for line in assumed:
        print_out(f"  - {line}")


def describe(each: Estimate) -> str:
    if not each.is_possible:
        return f"cannot start: {each.why}"
    if each.rents:
        return f"would start once an autoscaler has added its nodes: {each.why}"
    if each.wait is None:
        return f"would wait, and no time limit says for how long: {each.why}"
    when = f"in {format_duration(math.ceil(each.wait))}" if each.wait else "now"
    taken = f", taking chips from {abridged(each.evicts)}" if each.evicts else ""
    return f"would start {when} on {counted(each.slices, 'slice')}{taken}" + (each.why and f": {each.why}")


def _as_json(job: NewJob, each: Estimate, now: float) -> Json:
    return {
        "namespace": job.namespace,
        "name": job.name,
        "possible": each.is_possible,
        "expectedStart": None if each.wait is None else format_time(now + each.wait),
        "waitSeconds": None if each.wait is None else round(each.wait),
        "slices": each.slices,
        "evicts": list(each.evicts),
        "message": each.why,
    }
