"""Exponential back-off. The core and the agent both import this, so it uses nothing but arithmetic."""

# Enough to take a millisecond past any limit, and few enough not to overflow a float.
_MOST_DOUBLINGS = 64


def delay(tries: int, first: float, longest: float, jitter: float = 0.0) -> float:
    """Seconds to wait after `tries` failures in a row: `first` after one, then doubling up to `longest`.

    With no failure yet, there is no wait. `jitter`, from 0 to 1, shortens the wait by up to a half.
    Callers that should not retry in step with each other pass `random.random()`.
    """
    if tries < 1:
        return 0.0
    return min(longest, first * 2.0 ** min(tries - 1, _MOST_DOUBLINGS)) * (1 - jitter / 2)
