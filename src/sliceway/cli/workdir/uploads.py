"""Keeps packed code in a namespace's Secrets, until Kubernetes' garbage collector finds its jobs gone.

    attach(body, archive.upload)
    async with shipped(client, bodies, [archive]) as created:
        for body in bodies:
            created.append(await client.create(path, body))

The jobs own one empty Secret, which owns the pieces. So a sweep's many owners never rewrite a large object.
"""

import asyncio
import base64
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress

from sliceway.api import names
from sliceway.api.errors import InputError, SlicewayError
from sliceway.cli.workdir.packing import Archive
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.render import workdir
from sliceway.render.workdir import Upload

_Place = tuple[str, Upload]  # with its namespace


def attach(job: Json, upload: Upload) -> None:
    """Makes a job's manifest use this upload. Validation reports a template that is malformed."""
    holder = job
    for key in ("spec", "template", "metadata", "annotations"):
        if holder.get(key) is None:
            holder[key] = {}
        if not isinstance(holder := holder[key], dict):
            return
    holder[workdir.ANNOTATION] = upload.annotation


def upload_of(job: Json) -> Upload | None:
    match job:
        case {"spec": {"template": {"metadata": {"annotations": dict(annotations)}}}}:
            return workdir.read(annotations)
    return None


async def download(client: Client, job: Json) -> list[Archive]:
    """The job's code, if it has any, for `shipped` to put in another cluster."""
    if (upload := upload_of(job)) is None:
        return []
    place = (job["metadata"]["namespace"], upload)
    pieces = [(await _get(client, place, name))["data"][workdir.KEY] for name in upload.piece_names]
    return [Archive(upload, b"".join(map(base64.b64decode, pieces)))]


async def check_allowed(client: Client, namespace: str, upload: Upload) -> None:
    """Raises unless the user may make an upload there, as far as a dry run can tell."""
    try:
        await client.create(paths.secrets(namespace), _secret(upload.name, [], {}), dry_run=True)
    except ApiError as error:
        if error.status != 409:
            raise _refused(namespace, error) from None


@asynccontextmanager
async def shipped(
    client: Client, manifests: Sequence[Json], archives: Iterable[Archive] = ()
) -> AsyncIterator[list[Json]]:
    """Makes sure that the code which these manifests name is in their namespaces.

    Add each job to the list as soon as it is created. However the block ends, those jobs then own their
    code, and a new upload that none of them uses is deleted.
    """
    at_hand = {each.upload: each for each in archives}
    fresh: list[_Place] = []
    created: list[Json] = []
    try:
        for place in _by_place(manifests):
            if archive := at_hand.get(place[1]):
                await _upload(client, place, archive, fresh)
            else:  # a copy of an earlier job
                await _get(client, place, place[1].name)
        yield created
    finally:
        await asyncio.shield(_hand_over(client, _by_place(created), fresh))


def _by_place(jobs: Iterable[Json]) -> dict[_Place, list[Json]]:
    found: dict[_Place, list[Json]] = {}
    for job in jobs:
        if upload := upload_of(job):
            found.setdefault((job["metadata"]["namespace"], upload), []).append(job)
    return found


async def _upload(client: Client, place: _Place, archive: Archive, fresh: list[_Place]) -> None:
    namespace, upload = place
    try:
        head = await client.create(paths.secrets(namespace), _secret(upload.name, [], {}))
    except ApiError as error:
        if error.status == 409:  # another job of the same sweep has been moved here
            return
        raise _refused(namespace, error) from None
    fresh.append(place)
    owners = [_reference("v1", "Secret", head)]
    for number, name in enumerate(upload.piece_names):
        piece = archive.content[number * workdir.PIECE_BYTES :][: workdir.PIECE_BYTES]
        secret = _secret(name, owners, {workdir.KEY: base64.b64encode(piece).decode()})
        try:
            await client.create(paths.secrets(namespace), secret, type=bytes)
        except ApiError as error:
            raise _refused(namespace, error) from None


async def _hand_over(client: Client, users: dict[_Place, list[Json]], fresh: list[_Place]) -> None:
    for (namespace, upload), jobs in users.items():
        owners = [_reference(names.API_VERSION, names.JOB_KIND, job) for job in jobs]
        # A strategic merge adds to the owners that it has.
        changes = {"metadata": {"ownerReferences": owners}}
        try:
            await client.patch(paths.secrets(namespace, upload.name), changes, "strategic", type=bytes)
        except ApiError as error:
            raise SlicewayError(
                f"the jobs were created, but could not be made owners of the Secret {upload.name}, which "
                f"holds their code: {error}"
            ) from None
    for namespace, upload in set(fresh) - users.keys():
        with suppress(ApiError):  # the error that left it unused matters more
            await client.delete(paths.secrets(namespace, upload.name))


async def _get(client: Client, place: _Place, name: str) -> Json:
    try:
        return await client.get(paths.secrets(place[0], name))
    except ApiError as error:
        if error.status != 404:
            raise
        raise InputError(
            f"the job's code is not in namespace {place[0]}, which has no Secret {name}; "
            "submit it with --workdir"
        ) from None


def _secret(name: str, owners: list[Json], data: dict[str, str]) -> Json:
    metadata = {"name": name, "ownerReferences": owners}
    # A kubelet does not watch an immutable Secret.
    return {"metadata": metadata, "type": workdir.ANNOTATION, "immutable": True, "data": data}


def _reference(api_version: str, kind: str, owner: Json) -> Json:
    metadata = owner["metadata"]
    return {"apiVersion": api_version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"]}


def _refused(namespace: str, error: ApiError) -> SlicewayError:
    return SlicewayError(f"cannot keep the job's code in the Secrets of namespace {namespace}: {error}")
