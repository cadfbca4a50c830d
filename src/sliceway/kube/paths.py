"""API paths. Names are quoted, so that a user's text cannot reach another resource.

Each builder gives a collection without a name, and one object (or its subresource) with one. A
namespace of None means all namespaces.
"""

from urllib.parse import quote

from sliceway.api import names
from sliceway.api.errors import InputError


def resource(
    api_version: str,
    plural: str,
    namespace: str | None = None,
    name: str | None = None,
    sub: str | None = None,
) -> str:
    path = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    if namespace is not None:
        path += f"/namespaces/{_segment(namespace)}"
    path += f"/{plural}"
    if name is not None:
        path += f"/{_segment(name)}"
    return f"{path}/{sub}" if sub else path


def pods(namespace: str | None = None, name: str | None = None, sub: str | None = None) -> str:
    return resource("v1", "pods", namespace, name, sub)


def nodes(name: str | None = None, sub: str | None = None) -> str:
    return resource("v1", "nodes", None, name, sub)


def jobs(namespace: str | None = None, name: str | None = None, sub: str | None = None) -> str:
    return resource(names.API_VERSION, names.JOB_PLURAL, namespace, name, sub)


def queues(name: str | None = None, sub: str | None = None) -> str:
    return resource(names.API_VERSION, names.QUEUE_PLURAL, None, name, sub)


def usage_records(name: str | None = None) -> str:
    return resource(names.API_VERSION, names.USAGE_PLURAL, None, name)


def namespaces(name: str | None = None) -> str:
    return resource("v1", "namespaces", None, name)


def events(namespace: str | None = None, name: str | None = None) -> str:
    return resource("v1", "events", namespace, name)


def secrets(namespace: str | None = None, name: str | None = None) -> str:
    return resource("v1", "secrets", namespace, name)


def services(namespace: str | None = None, name: str | None = None) -> str:
    return resource("v1", "services", namespace, name)


def leases(namespace: str | None = None, name: str | None = None) -> str:
    return resource("coordination.k8s.io/v1", "leases", namespace, name)


def priority_classes(name: str | None = None) -> str:
    return resource("scheduling.k8s.io/v1", "priorityclasses", None, name)


def crds(name: str | None = None) -> str:
    return resource("apiextensions.k8s.io/v1", "customresourcedefinitions", None, name)


def _segment(text: str) -> str:
    # The server decodes %2F before it routes, so quoting alone would not contain these.
    if text in ("", ".", "..") or "/" in text or "%" in text:
        raise InputError(f"{text!r} is not a valid Kubernetes name")
    return quote(text, safe="", errors="replace")
