"""The objects in manifests/, as `kubectl apply -k` would read them, and the API path of each."""

from importlib import resources

import yaml

from sliceway.api.names import CONTROLLER
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json


def objects() -> list[Json]:
    """In an order in which they can be applied."""
    folder, loader = resources.files("sliceway.manifests"), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    files = yaml.safe_load((folder / "kustomization.yaml").read_text(encoding="utf-8"))["resources"]
    return [
        document
        for file in files
        for document in yaml.load_all(folder.joinpath(*file.split("/")).read_text(encoding="utf-8"), loader)
    ]


def of_kind(things: list[Json], kind: str) -> list[Json]:
    return [thing for thing in things if thing["kind"] == kind]


def controllers(things: list[Json], kind: str) -> Json:
    """The controller's object of this kind."""
    return next(thing for thing in of_kind(things, kind) if thing["metadata"]["name"] == CONTROLLER)


def main_container(deployment: Json) -> Json:
    container: Json = deployment["spec"]["template"]["spec"]["containers"][0]
    return container


def title(thing: Json) -> str:
    return f"{thing['kind'].lower()}/{thing['metadata']['name']}"


def path(thing: Json) -> str:
    metadata = thing["metadata"]
    plural = f"{thing['kind'].lower()}s"  # true of every kind that is shipped
    return paths.resource(thing["apiVersion"], plural, metadata.get("namespace"), metadata["name"])


async def installed(client: Client, thing: Json) -> Json | None:
    """The cluster's copy of a shipped object."""
    try:
        return await client.get(path(thing))
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def is_established(crd: Json) -> bool:
    conditions = crd.get("status", {}).get("conditions") or ()
    return any(each["type"] == "Established" and each["status"] == "True" for each in conditions)
