"""Finds a job's `logs.dir` from the user's machine, where it may have another path or none."""

from collections.abc import AsyncGenerator, Collection
from contextlib import AsyncExitStack, aclosing

from sliceway.api.errors import InputError, quoted
from sliceway.cli.commands.lookup import Job
from sliceway.render.checkpoint_folder import locate
from sliceway.view.logs.follow import MAX_RANKS, Line
from sliceway.view.logs.merging import Merger
from sliceway.view.logs.stored import StoredLogs, Unreadable, names_in
from sliceway.worker.protocol import log_layout


async def find(job: Job, given: str | None, attempt: int | None) -> tuple[StoredLogs | None, str]:
    """The job's stored logs; or else a sentence on where they are, if it keeps any.

    `given` is --dir. The folder is named after the job's UID, so one that exists here is the right one.
    """
    stated = job.spec.get("logs", {}).get("dir")
    if not (given or stated) or not job.status.attempt:
        return None, ""
    roots, volume = ([given], "") if given else _places(job, stated)
    uid = job.data["metadata"]["uid"]
    problem = ""
    for root in roots:
        folder = log_layout.job_folder(root, job.namespace, job.name, uid)
        try:
            if await names_in(folder):
                return StoredLogs(folder, attempt), ""
        except Unreadable as error:
            problem = str(error)
    folder = log_layout.job_folder(roots[0], job.namespace, job.name, uid)
    if given or "://" in stated:
        return None, problem or f"nothing is stored in {folder}"
    return None, (
        f"every attempt's output is kept in {folder}{volume}, which cannot be read from here; "
        f"if {stated} is mounted or copied elsewhere, give that path with --dir"
    )


def _places(job: Job, stated: str) -> tuple[list[str], str]:
    """Where `logs.dir` may be found from outside the pod, and the words that name its volume."""
    try:
        pod = job.spec["template"]["spec"]
        located = (locate(stated, job.namespace, pod, each, on_host=False) for each in pod["containers"])
        store, path = next(filter(None, located), ("", ""))
    except (KeyError, TypeError, AttributeError):  # an invalid template, which the job's status reports
        store = path = ""
    path = "/" + "/".join(filter(None, path.split("/")))
    if "://" in stated or not store:
        return [stated], ""
    if store == "host:":
        return [stated, path], f" (on each worker's node, under {path})"
    if store.startswith(("gs://", "s3://")):
        return [stated, store + path], f" (under {store}{path})"
    if store.startswith("claim://"):
        return [stated], f" (PersistentVolumeClaim {store.rpartition('/')[2].rstrip(':')}, under {path})"
    return [stated], f" (under {store}{path})" if store.startswith("nfs://") else ""


async def of_deleted_job(
    root: str, namespace: str, name: str, attempt: int | None
) -> tuple[StoredLogs, list[str]]:
    """The logs of the latest job that had this name, and the folders of any earlier ones."""
    parent = log_layout.name_folder(root, namespace, name)
    began = {}
    for uid in await names_in(parent):
        async with aclosing(stored_output(StoredLogs(f"{parent}/{uid}"), None, None)) as lines:
            if first := await anext(lines, None):
                began[f"{parent}/{uid}"] = first.time or 0
    if not began:
        raise InputError(f"no job {quoted(name)} in namespace {namespace}, and no logs in {parent}")
    *earlier, latest = sorted(began, key=began.__getitem__)
    return StoredLogs(latest, attempt), earlier


async def stored_output(
    stored: StoredLogs, ranks: Collection[int] | None, tail: int | None
) -> AsyncGenerator[Line, None]:
    index = await stored.index(range(MAX_RANKS) if ranks is None else ranks)
    merger = Merger()
    async with AsyncExitStack() as stack:
        streams = (stored.lines(rank, attempts, {}, tail) for rank, attempts in index.items())
        await merger.add([await stack.enter_async_context(aclosing(each)) for each in streams])
        async for line in await stack.enter_async_context(aclosing(merger.lines())):
            yield line
