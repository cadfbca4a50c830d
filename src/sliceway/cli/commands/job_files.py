"""Reading manifests, and checking a job as the controller will."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from sliceway.api import names
from sliceway.api.errors import InputError, quoted
from sliceway.api.job import MultisliceJobSpec, check_job_name
from sliceway.api.validation import Location
from sliceway.convert import indexed_job, jobset, pytorchjob, rayjob
from sliceway.convert.draft import Conversion, Json
from sliceway.convert.kueue import objects as kueue
from sliceway.inputs import document as documents
from sliceway.inputs.document import Document
from sliceway.inputs.text import read_stream, read_text
from sliceway.render import resolved_job
from sliceway.scheduler import job_spec
from sliceway.topology.catalogue import Catalogue

_CONVERTERS = {
    "JobSet": jobset.convert,
    "RayJob": rayjob.convert,
    "PyTorchJob": pytorchjob.convert,
    "Job": indexed_job.convert,
}
CONVERTIBLE = "JobSet, RayJob, PyTorchJob or Indexed Job"


def read_objects(file: str) -> list[Document]:
    """The Kubernetes objects in a YAML or JSON file, or in standard input for `-`."""
    if file != "-":
        source = file
        text = read_text(Path(file), documents.MAX_MEGABYTES)
    elif sys.stdin is None or sys.stdin.isatty():
        raise InputError("`-` reads standard input, and nothing is piped to it")
    else:
        source = "standard input"
        text = read_stream(sys.stdin.buffer, source, documents.MAX_MEGABYTES)
    parsed = documents.parse(text, source, kubernetes=True)
    objects = [each for document in parsed for each in _objects(document)]
    if not objects:
        raise InputError(f"{source}: is empty")
    for each in objects:
        if is_convertible(each):
            each.data = _without_nulls(each.data)
    return objects


def title(document: Document) -> str:
    """Such as "JobSet llama", for messages."""
    metadata = document.data.get("metadata")
    name = metadata.get("name") or metadata.get("generateName") if isinstance(metadata, dict) else None
    return f"{document.data['kind']} {name}" if name else document.data["kind"]


def is_job(document: Document) -> bool:
    return document.data["kind"] == names.JOB_KIND or is_convertible(document)


def is_convertible(document: Document) -> bool:
    match document.data:
        case {"kind": "Job", "spec": {"completionMode": "Indexed"}}:
            return True
    return document.data["kind"] in _CONVERTERS.keys() - {"Job"}


def kueue_objects(documents: Iterable[Document]) -> list[Document]:
    """Kueue's own objects, if a queue is among them. Without one there is nothing to make of them."""
    found = list(filter(kueue.is_kueues, documents))
    if not any(each.data["kind"] in kueue.QUEUE_KINDS for each in found):
        return []
    for each in found:
        each.data = _without_nulls(each.data)
    return found


def convert(document: Document, catalogue: Catalogue, accelerator: str | None) -> Conversion:
    return _CONVERTERS[document.data["kind"]](document, catalogue, accelerator)


def check_name(metadata: Json) -> None:
    if name := metadata.get("name"):
        check_job_name(name)
    elif prefix := metadata.get("generateName"):
        check_job_name(f"{prefix}xxxxx")  # the server adds five characters
    else:
        raise InputError("the job has no name; give it metadata.name, or pass --name")


def check_spec(spec: MultisliceJobSpec, catalogue: Catalogue) -> resolved_job.ResolvedJob:
    """Raises InputError if the controller would find the spec invalid. It runs the same code."""
    job_spec("", spec, catalogue)
    return resolved_job.resolve("", "", "", spec, catalogue)


def _objects(document: Document) -> Iterator[Document]:
    match document.data:
        case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
            lines = defaultdict[int | str, dict[Location, int]](dict)  # by item
            for path, line in document.lines.items():
                if len(path) > 1 and path[0] == "items":
                    lines[path[1]][path[2:]] = line
            for index, item in enumerate(items):
                yield from _objects(Document(document.source, item, lines[index]))
        case {"kind": str()}:
            yield document
        case _:
            place = f"{document.source}, line {document.lines.get((), 1)}"
            found = "has no kind" if isinstance(document.data, dict) else f"is {quoted(document.data, 30)}"
            raise InputError(
                f"{place}: needs a {names.JOB_KIND}, a JobSet or another Kubernetes object, but this {found}"
            )


def _without_nulls(value: object) -> object:
    """Kubernetes reads a null as an absent field, and templates leave many."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value
