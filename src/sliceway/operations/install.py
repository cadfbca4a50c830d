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
# These are created once. After that the operator owns them, and an upgrade leaves them alone.
_OPERATORS_KINDS = ("ConfigMap", "PersistentVolumeClaim")
_HELM_RELEASE = "meta.helm.sh/release-name"
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@-]{0,511}")


def render(image: str | None, config: str | None) -> list[Json]:
    """With neither argument, exactly what `kubectl kustomize manifests/` gives."""
    objects = shipped.objects()
    if image is not None:
        if not _IMAGE.fullmatch(image):
            raise InputError(f"--image: {quoted(image)} is not an image name, such as REGISTRY/sliceway:TAG")
        for deployment in shipped.of_kind(objects, "Deployment"):
            shipped.main_container(deployment)["image"] = image
    data = shipped.controller_object(objects, "ConfigMap")["data"]
    if config not in (None, data[names.CONFIG_KEY]):
        assert config is not None
        data[names.CONFIG_KEY] = config
        template = shipped.controller_object(objects, "Deployment")["spec"]["template"]["metadata"]
        template["annotations"] = {CONFIG_ANNOTATION: hashlib.sha256(config.encode()).hexdigest()[:16]}
    return objects


def image_of(objects: list[Json]) -> str:
    return str(shipped.main_container(shipped.controller_object(objects, "Deployment"))["image"])


async def install(
    client: Client, image: str | None, config: str | None, report: Callable[[str], object]
) -> list[Json]:
    """An image or configuration that is not given stays as the cluster has it. Returns the objects."""
    objects = render(image, config)
    running = await shipped.installed(client, shipped.controller_object(objects, "Deployment"))
    if running and (release := running["metadata"].get("annotations", {}).get(_HELM_RELEASE)):
        raise InputError(
            f"Helm manages this installation, as the release {quoted(release)}; use `helm upgrade`, or "
            "`helm uninstall` first, which leaves jobs running"
        )
    if image is None and running:
        image = shipped.main_container(running)["image"]
    objects = render(image, config or await _present_config(client, objects))

    replaced = shipped.controller_object(objects, "ConfigMap") if config else None
    for obj in objects:
        try:
            outcome = await _apply(client, obj, keep=obj["kind"] in _OPERATORS_KINDS and obj is not replaced)
        except ApiError as error:
            advice = "; installing needs a cluster administrator" if error.status == 403 else ""
            raise SlicewayError(f"cannot apply {shipped.title(obj)}: {error.message}{advice}") from error
        report(f"{shipped.title(obj)} {outcome}")
    for crd in shipped.of_kind(objects, "CustomResourceDefinition"):
        await _until_established(client, crd)
    return objects


async def _present_config(client: Client, objects: list[Json]) -> str | None:
    """Checked before anything is written, so that an upgrade does not start pods that cannot run."""
    config_map = await shipped.installed(client, shipped.controller_object(objects, "ConfigMap"))
    try:
        return None if config_map is None else configuration.text_of(config_map)
    except InputError as error:
        raise InputError(f"{error}; mend it, or replace it with --config FILE") from None


async def _apply(client: Client, obj: Json, keep: bool) -> str:
    before = await shipped.installed(client, obj)
    if before and before["metadata"].get("deletionTimestamp"):
        raise SlicewayError(f"{shipped.title(obj)} is being deleted; install again when it has gone")
    if before and keep:
        return "kept"
    after = await client.patch(shipped.path(obj), obj, "apply")
    if before is None:
        return "created"
    return "unchanged" if _without_status(before) == _without_status(after) else "configured"


def _without_status(obj: Json) -> Json:
    """Returns the parts of an object that an install can change."""
    rest = {key: value for key, value in obj.items() if key not in ("metadata", "status")}
    return rest | {"labels": obj["metadata"].get("labels")}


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
