"""What a report opens with: which policy did better and why, and what its words mean."""

from collections.abc import Iterable, Iterator, Sequence

from sliceway.simulations.report import tables
from sliceway.simulations.results.schema import Result
from sliceway.words import listed

# Goodputs, and shares of what services leave, that are closer than these could be printed alike.
_LEAST_LEAD = 0.0001
_LEAST_FILLING_LEAD = 0.001
# A wait is mentioned if another policy's is shorter by this share, and by this many seconds.
_SHORTER_SHARE = 0.1
_SHORTER_SECONDS = 60
_MOST_NAMED = 3

_GOODPUT = (
    "The share of jobs' time that became training progress which was kept. It counts from when a job first "
    "gets chips until it ends, and weighs each job by its chips. The wait before a job's first start is "
    "not in it."
)
_UTILIZATION = "The share of the fleet's chip time that pods held, whether or not they made progress."
_SERVING = {
    "replica-hours served": "Of the replica-hours that services asked for, the share that had chips.",
    "idle chip-hours trained": "Of the chip time that services left, the share that became kept training.",
}
_RENTING = {
    "chip-hours rented": "The time of the chips that came on demand, from their arrival until their removal. "
    "They are used while pods hold them."
}
POLICIES = {
    "sliceway": "Sliceway's scheduler: the same code that runs in the controller.",
    "baseline": "A model of Kueue with JobSet. After a fault it recreates every pod and compiles again. It "
    "has no spare slices, does not shrink a job, and evicts without a last save.",
    "baseline-tuned": "A model of Kueue with JobSet at its best. It recreates only the lost slices' pods, "
    "caches compiles, and keeps in-memory checkpoints on the nodes. It too has no spare slices, does not "
    "shrink a job, and evicts without a last save.",
}


def terms(policies: Iterable[str], result: Result | None = None) -> dict[str, str]:
    """What goodput, utilization, this result's further figures and each of these policies are."""
    figures = {"goodput": _GOODPUT, "utilization": _UTILIZATION}
    if result and result.services:
        figures |= _SERVING
    if result and isinstance(result.fleet.rented_chip_hours, float):
        figures |= _RENTING
    return figures | {name: POLICIES[name] for name in policies}


def verdict(results: Sequence[Result]) -> list[str]:
    """The first sentence is the conclusion. Any others say where another policy did better."""
    ranked = sorted((each for each in results if each.served_share is not None), key=_trained, reverse=True)
    served = listed([f"{tables.percent(each.served_share, places=2)} under {each.policy}" for each in ranked])
    serving = [f"Of the replica-hours that they ask for, services get {served}."] if ranked else []
    if filling := _on_filling(ranked):
        return [filling, *serving, *_on_goodput(results), *_on_renting(results)]
    return [*_on_goodput(results), *serving, *_on_renting(results)]


def _on_filling(ranked: Sequence[Result]) -> str:
    """Beside services, jobs are there to fill what is left, and goodput does not say how much they filled."""
    if not ranked or not _trained(ranked[0]):
        return ""
    best, *others = ranked
    trained = tables.percent(_trained(best))
    if not others:
        return f"Under {best.policy}, {trained} of the chip time that services leave becomes training."
    if _trained(best) - _trained(others[0]) < _LEAST_FILLING_LEAD:
        return ""
    rest = listed([f"{tables.percent(_trained(each))} for {each.policy}" for each in others])
    return (
        f"{best.policy} turns the most of the chip time that services leave into training, {trained} "
        f"against {rest}, mainly because {_why_more_is_trained(best, others[0])}."
    )


def _trained(result: Result) -> float:
    return result.trained_share or 0


def _why_more_is_trained(best: Result, rival: Result) -> str:
    """The lead is in chips that did not lie idle, or else in those that were held to no use."""
    fewer_idle = (best.fleet.utilization - rival.fleet.utilization) * best.fleet.chips * best.duration / 3600
    if fewer_idle <= (best.fleet.productive_chip_hours - rival.fleet.productive_chip_hours) / 2:
        return f"its jobs lose less of their time on chips than under {rival.policy}"
    own, other = (tables.percent(each.fleet.utilization) for each in (best, rival))
    return f"fewer chips lie idle: utilization is {own} against {other} under {rival.policy}"


def _on_renting(results: Sequence[Result]) -> Iterator[str]:
    rented = [
        f"{tables.amount(hours)} under {each.policy}"
        for each in results
        if isinstance(hours := each.fleet.rented_chip_hours, float)
    ]
    if rented:
        yield f"The chip-hours rented are {listed(rented)}."


def _on_goodput(results: Sequence[Result]) -> list[str]:
    ranked = sorted((each for each in results if each.fleet.goodput is not None), key=_goodput, reverse=True)
    if not ranked:
        return ["No job got chips, so there is no goodput. The notes say why."]
    best, *others = ranked
    if not others:
        return [_describe(best)]
    level = [each for each in ranked if _goodput(best) - _goodput(each) < _LEAST_LEAD]
    behind = ranked[len(level) :]
    share = f"{_goodput(best):.2%}"
    if not behind:
        opening = f"The policies do equally well here: each has a goodput of {share}."
    else:
        names = listed([each.policy for each in level])
        rest = listed([f"{_goodput(each):.2%} for {each.policy}" for each in behind])
        opening = (
            f"{names} {'has' if len(level) == 1 else 'have'} the best goodput, {share} against {rest}, "
            f"mainly because less time goes to {_savings(best, behind[0])} than under {behind[0].policy}."
        )
    return [opening, *_exceptions(best, [each for each in results if each is not best])]


def _goodput(result: Result) -> float:
    return result.fleet.goodput or 0


def _describe(result: Result) -> str:
    opening = f"Under {result.policy}, goodput is {_goodput(result):.2%}"
    largest = _largest(tables.unproductive_shares(result))
    if not largest:
        return f"{opening}."
    causes = listed([f"{tables.CAUSES[cause]} ({share:.2%})" for cause, share in largest])
    return f"{opening}; most of the rest goes to {causes}."


def _savings(best: Result, rival: Result) -> str:
    own = tables.unproductive_shares(best)
    saved = {cause: share - own[cause] for cause, share in tables.unproductive_shares(rival).items()}
    largest = _largest(saved, least=0)
    return listed([f"{tables.CAUSES[cause]} ({100 * share:.2f} points)" for cause, share in largest])


def _largest(shares: dict[str, float], least: float = _LEAST_LEAD / 2) -> list[tuple[str, float]]:
    """The fewest causes that make up most of the total."""
    ordered = sorted(
        ((cause, share) for cause, share in shares.items() if share > least), key=lambda x: -x[1]
    )
    total = sum(share for _, share in ordered)
    count = 1
    while sum(share for _, share in ordered[:count]) <= total / 2 and count < len(ordered):
        count += 1
    return ordered[:count]


def _exceptions(best: Result, others: Sequence[Result]) -> Iterator[str]:
    """Goodput leaves out the jobs that never started, and the wait of those that did."""
    busiest = max(others, key=lambda each: each.fleet.productive_chip_hours)
    hours, own_hours = busiest.fleet.productive_chip_hours, best.fleet.productive_chip_hours
    if hours > 1.001 * own_hours:
        yield (
            f"{busiest.policy} gets more work done: {tables.amount(hours)} productive chip-hours against "
            f"{tables.amount(own_hours)} under {best.policy}."
        )
    unstarted = {each.policy: sum(job.started_at is None for job in each.jobs) for each in (best, *others)}
    if unstarted[best.policy] > (fewest := min(unstarted.values())):
        yield (
            f"Goodput leaves out jobs that never started: {unstarted[best.policy]:,} under {best.policy}, "
            f"against {fewest:,} under {min(unstarted, key=unstarted.__getitem__)}."
        )
    shorter = []
    for index, queue in enumerate(best.queues):
        waits = [(wait, each.policy) for each in others if (wait := each.queues[index].p95_wait) is not None]
        if queue.p95_wait is None or not waits:
            continue
        wait, policy = min(waits)
        if (gain := queue.p95_wait - wait) > max(_SHORTER_SECONDS, _SHORTER_SHARE * queue.p95_wait):
            words = f"{queue.name} ({tables.span(queue.p95_wait)} against {tables.span(wait)} under {policy})"
            shorter.append((gain, words))
    if shorter:
        named = [words for _, words in sorted(shorter, reverse=True)[:_MOST_NAMED]]
        if len(shorter) > _MOST_NAMED:
            named.append(f"{len(shorter) - _MOST_NAMED:,} more")
        queues = "queue" if len(shorter) == 1 else "queues"
        yield f"Under {best.policy} the p95 wait for a first start is longer in {queues} {listed(named)}."
