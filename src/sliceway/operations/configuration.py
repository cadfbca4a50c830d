"""The controller's configuration as a cluster holds it, in a ConfigMap."""

from pathlib import Path
from typing import Any

import yaml

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.controller import config as configs
from sliceway.controller.config import Config
from sliceway.kube.client import Client, Json
from sliceway.operations import shipped


def text_of(config_map: Json) -> str:
    """Raises InputError if this version's controller would refuse to start with it."""
    source = f"ConfigMap {names.SYSTEM_NAMESPACE}/{names.CONTROLLER}"
    text: str | None = config_map.get("data", {}).get(names.CONFIG_KEY)
    if text is None:
        raise InputError(f"{source} has no {names.CONFIG_KEY}")
    configs.parse(text, source)
    return text


async def in_cluster(client: Client) -> Config | None:
    config_map = await shipped.installed(client, shipped.controller_object(shipped.objects(), "ConfigMap"))
    return None if config_map is None else configs.parse(text_of(config_map), names.CONTROLLER)


def from_file(path: Path) -> str:
    """The file's settings over the shipped ones, so that it need not repeat the addresses."""
    document = configs.read(path)
    if configs.checked(document).namespace != names.SYSTEM_NAMESPACE:
        raise document.error(("namespace",), f"the controller is installed in {names.SYSTEM_NAMESPACE}")
    base = yaml.safe_load(text_of(shipped.controller_object(shipped.objects(), "ConfigMap")))
    return yaml.safe_dump(_merged(base, document.data), sort_keys=False)


def _merged(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    return over
