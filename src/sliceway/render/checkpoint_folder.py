"""Where a job's `checkpoint.dir` really is, so that two jobs that write to one folder can be told."""

import hashlib
import json
import posixpath
from pathlib import PurePosixPath

from sliceway.kube.client import Json

_SAME_SCHEME = {"gcs": "gs", "s3a": "s3"}
_BUCKET_DRIVERS = {"gcsfuse.csi.storage.gke.io": "gs", "s3.csi.aws.com": "s3"}

_Location = tuple[str, str]  # a store, and a path in it


def folder_identity(directory: str, namespace: str, pod: Json, container: Json, *, on_host: bool) -> str:
    """A digest of the folder's location, or "" if each pod has a folder of its own.

    The digest is the same however the folder is mounted or its path is spelled. `on_host` says that
    containers see the host's file system outside their volumes, as on the dev cluster.
    """
    location = locate(directory, namespace, pod, container, on_host)
    if location is None:
        return ""
    store, path = location
    return hashlib.sha256(f"{store}{_normal(path)}".encode(errors="replace")).hexdigest()[:32]


def locate(directory: str, namespace: str, pod: Json, container: Json, on_host: bool) -> _Location | None:
    """Where a folder of this container is kept, or None if it is the pod's own."""
    scheme, is_url, rest = directory.removeprefix("file://").partition("://")
    if is_url:
        bucket, _, path = rest.partition("/")
        return f"{_SAME_SCHEME.get(scheme, scheme)}://{bucket}", path
    path = posixpath.join(container.get("workingDir", ""), directory.removeprefix("file://"))
    if not posixpath.isabs(path):  # under the image's working directory
        return None

    folder = _normal(path)
    mounts = [
        each
        for each in container.get("volumeMounts", ())
        if folder.is_relative_to(_normal(each["mountPath"]))
    ]
    if not mounts:
        return ("host:", path) if on_host else None
    mount = max(mounts, key=lambda each: len(_normal(each["mountPath"]).parts))
    volume: Json = next((each for each in pod.get("volumes", ()) if each["name"] == mount["name"]), {})
    root = _volume_root(volume, namespace)
    if root is None or mount.get("subPathExpr"):  # an expression usually holds the pod's name
        return None
    inside = folder.relative_to(_normal(mount["mountPath"]))
    return root[0], f"{root[1]}/{mount.get('subPath', '')}/{inside}"


def _volume_root(volume: Json, namespace: str) -> _Location | None:
    match volume:
        case {"persistentVolumeClaim": {"claimName": claim}}:
            return f"claim://{namespace}/{claim}:", ""
        case {"nfs": {"server": server, "path": path}}:
            return f"nfs://{server}", str(path)
        case {"hostPath": {"path": path}}:
            return "host:", str(path)
        case {"csi": {"driver": str(driver), "volumeAttributes": {"bucketName": bucket} as attributes}}:
            options = str(attributes.get("mountOptions", "")).split(",")
            prefix = next((each.partition("=")[2] for each in options if each.startswith("only-dir=")), "")
            return f"{_BUCKET_DRIVERS.get(driver, driver)}://{bucket}", prefix
        case {"cephfs": source} | {"azureFile": source} | {"glusterfs": source} | {"csi": source}:
            # These name a share in too many ways to parse, so only the very same words match.
            return f"volume://{namespace}/{json.dumps(source, sort_keys=True)}:", ""
    return None


def _normal(path: str) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath("/" + path.lstrip("/")))
