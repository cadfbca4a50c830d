"""Installing and upgrading: the shipped objects, by server-side apply."""

import asyncio
import hashlib
import re
from collections.abc import Callable

from sliceway.api import names
from sliceway.api.errors import InputError, SlicewayError, quoted
from sliceway.kube.client import ApiError, Client, Json
from sliceway.operations import configuration, shipped

ESTABLISH_SECONDS = 60
# Private. The controller reads its configuration only as it starts, so a new one must give new pods.
CONFIG_ANNOTATION = f"{names.GROUP}/config-digest"
# Made once, and from then on the operator's.
_OPERATORS_KINDS = ("ConfigMap", "PersistentVolumeClaim")
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@-]{0,511}")


def render(image: str | None, config: str | None) -> list[Json]:
    """With neither argument, exactly what `kubectl kustomize manifests/` gives."""
    things = shipped.objects()
    if image is not None:
        if not _IMAGE.fullmatch(image):
            raise InputError(f"--image: {quoted(image)} is not an image name, such as REGISTRY/sliceway:TAG")
        for deployment in shipped.of_kind(things, "Deployment"):
            shipped.main_container(deployment)["image"] = image
    data = shipped.controllers(things, "ConfigMap")["data"]
    if config not in (None, data[names.CONFIG_KEY]):
        assert config is not None
        data[names.CONFIG_KEY] = config
        template = shipped.controllers(things, "Deployment")["spec"]["template"]["metadata"]
        template["annotations"] = {CONFIG_ANNOTATION: hashlib.sha256(config.encode()).hexdigest()[:16]}
    return things


def image_of(things: list[Json]) -> str:
    return str(shipped.main_container(shipped.controllers(things, "Deployment"))["image"])


async def install(
    client: Client, image: str | None, config: str | None, tell: Callable[[str], object]
) -> list[Json]:
    """An image or configuration that is not given stays as the cluster has it. Returns the objects."""
    things = render(image, config)
    if image is None and (
        running := await shipped.installed(client, shipped.controllers(things, "Deployment"))
    ):
        image = shipped.main_container(running)["image"]
    things = render(image, config or await _present_config(client, things))

    replaced = shipped.controllers(things, "ConfigMap") if config else None
    for thing in things:
        try:
            outcome = await _apply(
                client, thing, keep=thing["kind"] in _OPERATORS_KINDS and thing is not replaced
            )
        except ApiError as error:
            advice = "; installing needs a cluster administrator" if error.status == 403 else ""
            raise SlicewayError(f"cannot apply {shipped.title(thing)}: {error.message}{advice}") from error
        tell(f"{shipped.title(thing)} {outcome}")
    for crd in shipped.of_kind(things, "CustomResourceDefinition"):
        await _until_established(client, crd)
    return things


async def _present_config(client: Client, things: list[Json]) -> str | None:
    """Checked before anything is written, so that an upgrade does not start pods that cannot run."""
    config_map = await shipped.installed(client, shipped.controllers(things, "ConfigMap"))
    try:
        return None if config_map is None else configuration.text_of(config_map)
    except InputError as error:
        raise InputError(f"{error}; mend it, or replace it with --config FILE") from None


async def _apply(client: Client, thing: Json, keep: bool) -> str:
    before = await shipped.installed(client, thing)
    if before and before["metadata"].get("deletionTimestamp"):
        raise SlicewayError(f"{shipped.title(thing)} is being deleted; install again when it has gone")
    if before and keep:
        return "kept"
    after = await client.patch(shipped.path(thing), thing, "apply")
    if before is None:
        return "created"
    return "unchanged" if _substance(before) == _substance(after) else "configured"


def _substance(thing: Json) -> Json:
    """Without the parts that others keep writing."""
    rest = {key: value for key, value in thing.items() if key not in ("metadata", "status")}
    return rest | {"labels": thing["metadata"].get("labels")}


async def _until_established(client: Client, crd: Json) -> None:
    try:
        async with asyncio.timeout(ESTABLISH_SECONDS):
            while not shipped.is_established(await client.get(shipped.path(crd))):
                await asyncio.sleep(0.1)
    except TimeoutError:
        name = crd["metadata"]["name"]
        raise SlicewayError(
            f"{name} was not established in {ESTABLISH_SECONDS} s; see `kubectl describe crd {name}`"
        ) from None
