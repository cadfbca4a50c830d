"""`submit --array`: one job for each index."""

import re
import secrets
from copy import deepcopy
from dataclasses import replace

from sliceway.api import names
from sliceway.api.errors import InputError, quoted
from sliceway.cli.submit.candidates import Candidate, set_variable

INDEX_VARIABLE = "SLICEWAY_ARRAY_INDEX"
MOST_MEMBERS = 1000

_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")


def parse_indices(written: str) -> list[int]:
    """Reads the value of --array, which is written as for Slurm."""
    indices: set[int] = set()
    for part in (each.strip() for each in written.split(",")):
        found = _RANGE.fullmatch(part)
        if found is None or int(found[1]) > int(found[2] or found[1]):
            raise InputError(f"--array: {quoted(part)} is not an index; write it as in 0-9, 1,3,7 or 0-20:5")
        indices.update(
            range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))[: MOST_MEMBERS + 1]
        )
        if len(indices) > MOST_MEMBERS:
            raise InputError(f"--array: an array has at most {MOST_MEMBERS} jobs")
    return sorted(indices)


def members(candidate: Candidate, indices: list[int]) -> list[Candidate]:
    """Each is named NAME-INDEX, and saves to a folder of that name inside the job's checkpoint folder."""
    metadata = candidate.body["metadata"]
    array = metadata.get("name") or metadata["generateName"] + secrets.token_hex(3)[:5]
    if len(longest := f"{array}-{indices[-1]}") > names.MAX_JOB_NAME:
        raise InputError(
            f"--array: the name {longest} is over {names.MAX_JOB_NAME} characters; give a shorter --name"
        )
    return [_member(candidate, array, index) for index in indices]


def _member(candidate: Candidate, array: str, index: int) -> Candidate:
    body = deepcopy(candidate.body)
    metadata, spec = body["metadata"], body["spec"]
    metadata.pop("generateName", None)
    metadata["name"] = f"{array}-{index}"
    metadata["labels"] = metadata.get("labels", {}) | {names.ARRAY_LABEL: array}
    if folder := spec.get("checkpoint", {}).get("dir"):
        spec["checkpoint"]["dir"] = f"{folder.rstrip('/')}/{metadata['name']}"
    match spec["template"]:
        case {"spec": dict(pod)}:
            for key in ("containers", "initContainers"):
                for container in pod[key] if isinstance(pod.get(key), list) else ():
                    # It comes first, so that the other variables can refer to it.
                    set_variable(container, INDEX_VARIABLE, str(index), first=True)
    return replace(candidate, body=body)
