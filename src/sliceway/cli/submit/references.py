"""The other objects that a job names: its queue, its PriorityClass and the jobs that it comes after."""

from collections.abc import Iterator, Sequence

from sliceway.api import names
from sliceway.api.errors import quoted
from sliceway.cli.commands.lookup import list_jobs
from sliceway.cli.submit.candidates import Candidate
from sliceway.cli.terminal import print_err
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client


async def expand_arrays(client: Client, candidate: Candidate, given: Sequence[str]) -> None:
    """Where --after names an array, the job comes after each of its members instead."""
    if not given:
        return
    namespace = candidate.body["metadata"]["namespace"]
    expanded = []
    for name in candidate.body["spec"]["after"]:
        members = []
        if name in given and await _is_missing(client, paths.jobs(namespace, name)):
            members = await list_jobs(client, namespace, f"{names.ARRAY_LABEL}={name}")
        expanded += [each.name for each in members] or [name]
    candidate.body["spec"]["after"] = list(dict.fromkeys(expanded))


async def warn_of_missing(client: Client, candidates: Sequence[Candidate]) -> None:
    """They are only warnings, because the objects may be created later."""
    submitted = {_path_of(each) for each in candidates if "name" in each.body["metadata"]}
    named = {path: what for each in candidates for path, what in _references(each) if path not in submitted}
    for path, what in named.items():
        if await _is_missing(client, path):
            print_err(f"warning: {what} does not exist; the job will wait until it does")


def _references(candidate: Candidate) -> Iterator[tuple[str, str]]:
    spec = candidate.body["spec"]
    if (queue := spec.get("queue", names.DEFAULT_QUEUE)) != names.DEFAULT_QUEUE:
        yield paths.queues(queue), f"the queue {quoted(queue)}"
    of_template = candidate.resolved.template.priority_class if candidate.resolved else None
    if priority := spec.get("priorityClassName") or of_template:
        yield paths.priority_classes(priority), f"the PriorityClass {quoted(priority)}"
    for name in spec.get("after", ()):
        yield paths.jobs(candidate.body["metadata"]["namespace"], name), f"the job {quoted(name)} in `after`"


def _path_of(candidate: Candidate) -> str:
    metadata = candidate.body["metadata"]
    return paths.jobs(metadata["namespace"], metadata["name"])


async def _is_missing(client: Client, path: str) -> bool:
    """False also if the user may not look."""
    try:
        await client.get(path, bytes)
    except ApiError as error:
        return error.status == 404
    return False
