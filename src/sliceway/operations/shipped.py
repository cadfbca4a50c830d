"""The objects in manifests/, as `kubectl apply -k` would read them, and the API path of each."""

from importlib import resources

import yaml

from sliceway.api.names import CONTROLLER
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json


def files() -> dict[str, list[Json]]:
    """Returns the objects of each file, in an order in which they can be applied."""
    folder = resources.files("sliceway.manifests")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    listed = yaml.safe_load((folder / "kustomization.yaml").read_text(encoding="utf-8"))["resources"]
    return {
        file: list(yaml.load_all(folder.joinpath(*file.split("/")).read_text(encoding="utf-8"), loader))
        for file in listed
    }


def objects() -> list[Json]:
    return [obj for in_file in files().values() for obj in in_file]


def of_kind(objects: list[Json], kind: str) -> list[Json]:
    return [obj for obj in objects if obj["kind"] == kind]


def controller_object(objects: list[Json], kind: str) -> Json:
    """The controller's object of this kind."""
    return next(obj for obj in of_kind(objects, kind) if obj["metadata"]["name"] == CONTROLLER)


def main_container(deployment: Json) -> Json:
    container: Json = deployment["spec"]["template"]["spec"]["containers"][0]
    return container


def title(obj: Json) -> str:
    return f"{obj['kind'].lower()}/{obj['metadata']['name']}"


def path(obj: Json) -> str:
    metadata = obj["metadata"]
    plural = f"{obj['kind'].lower()}s"  # true of every kind that is shipped
    return paths.resource(obj["apiVersion"], plural, metadata.get("namespace"), metadata["name"])


async def installed(client: Client, obj: Json) -> Json | None:
    """The cluster's copy of a shipped object."""
    try:
        return await client.get(path(obj))
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def is_established(crd: Json) -> bool:
    conditions = crd.get("status", {}).get("conditions") or ()
    return any(each["type"] == "Established" and each["status"] == "True" for each in conditions)
