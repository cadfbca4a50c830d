"""`submit --contexts`: choosing the cluster in which a job would start first."""

import math
from collections.abc import Awaitable, Callable, Mapping

from sliceway.api.errors import InputError, SlicewayError
from sliceway.cli.clusters.contexts import ask_all
from sliceway.cli.commands.lookup import NameInUse
from sliceway.cli.commands.target import Target
from sliceway.cli.submit.estimate import describe
from sliceway.cli.terminal import print_err
from sliceway.kube.client import Client
from sliceway.operations.forecast import ClusterState, Estimate, NewJob, estimate, read_state
from sliceway.words import as_line

# Checks the jobs against one cluster, and returns them as they would be there.
Check = Callable[[Client, str], Awaitable[list[NewJob]]]
_NO_DIFFERENCE_SECONDS = 10  # starts that are closer than this count as equally early
_RENTING_SECONDS = 15 * 60  # how long an autoscaler is taken to need


def choose(target: Target, contexts: str, check: Check) -> str:
    """Says what would become of the job in each cluster, and returns the best one's context."""

    async def look_ahead(client: Client, namespace: str) -> Estimate | SlicewayError:
        try:
            jobs = await check(client, namespace)
        except (InputError, NameInUse) as error:
            return error
        state = await read_state(client, namespace)
        if lacking := _missing_predecessor(state, jobs):
            why = f"it comes after {lacking}, which this cluster does not have"
            return Estimate(None, why=why, is_possible=False)
        found = estimate(state, jobs)
        return max(found, key=lambda each: (not each.is_possible, _wait(each)))  # the last to start

    answers = ask_all(target, contexts, look_ahead).results
    estimates = {}
    for context, answer in answers.items():
        if isinstance(answer, NameInUse):  # submitting it elsewhere would run it twice
            raise SlicewayError(f"context {context}: {answer}")
        if isinstance(answer, SlicewayError):
            # A refusal may be one cluster's own, as of an accelerator or a namespace that only others have.
            answer = Estimate(None, why=str(answer), is_possible=False)
        estimates[context] = answer
    if all(isinstance(answer, InputError) for answer in answers.values()):
        raise InputError(next(iter(estimates.values())).why)
    for context, each in estimates.items():
        print_err(f"{context}: {as_line(describe(each))}")
    chosen = best(estimates)
    if chosen is None:
        raise SlicewayError("the job cannot start in any of these clusters, so it was not submitted")
    context, why = chosen
    print_err(f"Choosing {context}: {why}.")
    return context


def _missing_predecessor(state: ClusterState, jobs: list[NewJob]) -> str | None:
    """`after` looks only in the job's own cluster, so anywhere else the job would wait for ever."""
    known = {each.key for each in state.view.jobs} | {f"{each.namespace}/{each.name}" for each in jobs}
    awaited = (f"{each.namespace}/{name}" for each in jobs for name in each.spec.after or ())
    return next((key for key in awaited if key not in known), None)


def best(estimates: Mapping[str, Estimate]) -> tuple[str, str] | None:
    """The context to submit to and the reason, or None if the job can start nowhere."""
    tests: list[tuple[Callable[[Estimate], float], float, str]] = [
        (_wait, _NO_DIFFERENCE_SECONDS, "the job would start there first"),
        (lambda each: len(each.evicts), 0, "the job would start as soon there, and evict less"),
        (lambda each: -each.slices, 0, "the job would start as soon there, with more slices"),
        (lambda each: each.chips_ahead, 0, "no start can be foreseen, and the queue there is the shortest"),
    ]
    left = {context: each for context, each in estimates.items() if each.is_possible}
    why = "the job can start only there"
    for measure, margin, reason in tests:
        if len(left) > 1:
            least = min(map(measure, left.values()))
            left = {context: each for context, each in left.items() if measure(each) <= least + margin}
            why = reason
    if len(left) > 1:
        why = "no other cluster is better, and it was named first"
    return (next(iter(left)), why) if left else None


def _wait(each: Estimate) -> float:
    if each.rents:
        return _RENTING_SECONDS
    return math.inf if each.wait is None else each.wait
