"""Maps a function over items on local cores or on a Ray cluster. Results come in the items' order."""

import logging
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import TypeVar

from sliceway.api.errors import InputError, SlicewayError, quoted

Item = TypeVar("Item")
Output = TypeVar("Output")


def map_locally(function: Callable[[Item], Output], items: Sequence[Item]) -> Iterator[Output]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, len(items))
    if workers == 1:
        yield from map(function, items)
        return
    # A fork would copy locks that the progress bar's thread holds.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(function, items)
    except BrokenProcessPool:
        raise SlicewayError("a simulation's process was killed, perhaps for want of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def map_on_ray(function: Callable[[Item], Output], items: Sequence[Item], address: str) -> Iterator[Output]:
    try:
        import ray
    except ImportError:
        raise InputError("--ray-address needs Ray: pip install 'sliceway[ray]'") from None
    if address.startswith(("http://", "https://")):
        raise InputError("--ray-address takes the head's HOST:6379, ray://HOST:10001 or auto, not a URL")
    # The address `local` starts a head. With only the first variable set, it still sends one usage report.
    if os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0") == "0":
        os.environ.setdefault("RAY_USAGE_STATS_REPORT_URL", "none")
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # Ray reports this with many unrelated types
        raise SlicewayError(f"cannot join the Ray cluster at {quoted(address)}: {error}") from None
    try:
        remote = ray.remote(function).options(scheduling_strategy="SPREAD")
        for pending in [remote.remote(item) for item in items]:
            yield ray.get(pending)
    except ray.exceptions.RayError as error:
        cause = str(getattr(error, "cause", error)).strip().splitlines()[-1]
        advice = "every node needs this version of Sliceway"
        raise SlicewayError(f"a simulation failed on the Ray cluster ({advice}): {cause}") from None
    finally:
        ray.shutdown()
