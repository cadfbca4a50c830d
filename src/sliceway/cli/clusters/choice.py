"""`submit --contexts`: choosing the cluster in which a job would start first."""

import math
from collections.abc import Awaitable, Callable, Mapping

from sliceway.api.durations import format_duration
from sliceway.api.errors import InputError, SlicewayError
from sliceway.api.job import MultisliceJobSpec
from sliceway.cli.clusters.contexts import ask_all
from sliceway.cli.commands.lookup import NameInUse
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import abridged, print_err
from sliceway.kube.client import Client
from sliceway.operations.forecast import Forecast, forecast, read_state
from sliceway.words import as_line, counted

# Checks the job against one cluster, and returns its namespace, name and spec there.
Check = Callable[[Client, str], Awaitable[tuple[str, str, MultisliceJobSpec]]]
_NO_DIFFERENCE_SECONDS = 10  # starts that are closer than this count as equally early


def choose(target: Target, contexts: str, check: Check) -> str:
    """Says what would become of the job in each cluster, and returns the best one's context."""

    async def look_ahead(client: Client, namespace: str) -> Forecast | SlicewayError:
        try:
            job = await check(client, namespace)
        except (InputError, NameInUse) as error:
            return error
        return forecast(await read_state(client, namespace), *job)

    answers = ask_all(target, contexts, look_ahead).results
    forecasts = {}
    for context, answer in answers.items():
        if isinstance(answer, NameInUse):  # submitting it elsewhere would run it twice
            raise SlicewayError(f"context {context}: {answer}")
        # A refusal may be one cluster's own, as of an accelerator or a namespace that only the others have.
        forecasts[context] = (
            Forecast(None, why=str(answer), is_possible=False)
            if isinstance(answer, SlicewayError)
            else answer
        )
    if all(isinstance(answer, InputError) for answer in answers.values()):
        raise InputError(next(iter(forecasts.values())).why)
    for context, each in forecasts.items():
        print_err(f"{context}: {as_line(describe(each))}")
    chosen = best(forecasts)
    if chosen is None:
        raise SlicewayError("the job cannot start in any of these clusters, so it was not submitted")
    context, why = chosen
    print_err(f"Choosing {context}: {why}.")
    return context


def best(forecasts: Mapping[str, Forecast]) -> tuple[str, str] | None:
    """The context to submit to and the reason, or None if the job can start nowhere."""
    tests: list[tuple[Callable[[Forecast], float], float, str]] = [
        (_wait, _NO_DIFFERENCE_SECONDS, "the job would start there first"),
        (lambda each: len(each.evicts), 0, "the job would start as soon there, and evict less"),
        (lambda each: -each.slices, 0, "the job would start as soon there, with more slices"),
        (lambda each: each.chips_ahead, 0, "no start can be foreseen, and the queue there is the shortest"),
    ]
    left = {context: each for context, each in forecasts.items() if each.is_possible}
    why = "the job can start only there"
    for measure, margin, reason in tests:
        if len(left) > 1:
            least = min(map(measure, left.values()))
            left = {context: each for context, each in left.items() if measure(each) <= least + margin}
            why = reason
    if len(left) > 1:
        why = "no other cluster is better, and it was named first"
    return (next(iter(left)), why) if left else None


def describe(each: Forecast) -> str:
    if not each.is_possible:
        return f"cannot start: {each.why}"
    if each.wait is None:
        return f"would wait, and no time limit says for how long: {each.why}"
    when = f"in {format_duration(math.ceil(each.wait))}" if each.wait else "now"
    taken = f", taking chips from {abridged(each.evicts)}" if each.evicts else ""
    return f"would start {when} on {counted(each.slices, 'slice')}{taken}" + (each.why and f": {each.why}")


def _wait(each: Forecast) -> float:
    return math.inf if each.wait is None else each.wait
