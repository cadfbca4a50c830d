"""How the code that `submit --workdir` has uploaded reaches a job's pods.

An upload is a gzipped tar in numbered Secrets. One annotation of the pod template names it, so it survives
a `kubectl apply` of a file that does not mention it. An init container unpacks it in each new pod.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.kube.client import Json

ANNOTATION = f"{names.GROUP}/workdir"
FOLDER = "/sliceway-workdir"
KEY = "piece"
# A Secret holds 1 MiB, and etcd is no place for more than a few.
PIECE_BYTES = 1 << 20
MOST_PIECES = 10

VOLUME = "sliceway-workdir"
_PIECES_VOLUME = "sliceway-upload"
_PIECES_FOLDER = "/sliceway-upload"
_VALUE = re.compile(r"v1/([0-9a-f]{20})/([0-9a-f]{8})/([1-9][0-9]?)")


@dataclass(frozen=True, slots=True)
class Upload:
    digest: str  # the start of the archive's SHA-256
    nonce: str  # each submission has its own upload, so none can find another's half deleted
    pieces: int

    @property
    def annotation(self) -> str:
        return f"v1/{self.digest}/{self.nonce}/{self.pieces}"

    @property
    def name(self) -> str:
        """Of the empty Secret that owns the pieces, and that the jobs own."""
        return f"workdir-{self.digest[:8]}-{self.nonce}"

    @property
    def piece_names(self) -> list[str]:
        return [f"{self.name}-{number}" for number in range(self.pieces)]


def read(annotations: Mapping[str, object]) -> Upload | None:
    """The upload that a template's annotations name."""
    if (value := annotations.get(ANNOTATION)) is None:
        return None
    found = _VALUE.fullmatch(str(value))
    if found is None or int(found[3]) > MOST_PIECES:
        raise InputError(
            f"spec.template: the annotation {ANNOTATION} is not one that this version of "
            "`sliceway submit --workdir` writes; remove it, and submit the folder again"
        )
    return Upload(found[1], found[2], int(found[3]))


def add_to(spec: Json, workers: list[Json], upload: Upload) -> tuple[list[str], list[Json]]:
    """Starts the workers in the code's folder. Returns the unpacking container's arguments and mounts."""
    sources = [
        {"secret": {"name": name, "items": [{"key": KEY, "path": f"{number:02d}"}]}}
        for number, name in enumerate(upload.piece_names)
    ]
    spec["volumes"] = [
        *spec.get("volumes", []),
        {"name": VOLUME, "emptyDir": {}},
        {"name": _PIECES_VOLUME, "projected": {"sources": sources}},
    ]
    mount = {"name": VOLUME, "mountPath": FOLDER}
    for container in workers:
        container["volumeMounts"] = [*container.get("volumeMounts", []), mount]
        container["workingDir"] = FOLDER
    pieces = {"name": _PIECES_VOLUME, "mountPath": _PIECES_FOLDER, "readOnly": True}
    return [_PIECES_FOLDER, upload.digest, FOLDER], [mount, pieces]
