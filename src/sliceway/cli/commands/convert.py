"""`sliceway convert`. It needs no cluster."""

from sliceway.api.errors import InputError
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.limits import check_size
from sliceway.api.validation import validate
from sliceway.cli.commands import job_files
from sliceway.cli.terminal import Format, one_or_list, print_data, print_err, print_out
from sliceway.cli.yaml_text import to_stream
from sliceway.convert.draft import Json
from sliceway.inputs.document import Document
from sliceway.topology.catalogue import BUILTIN


def run(file: str, accelerator: str | None, output: Format | None) -> None:
    documents = job_files.read_objects(file)
    if not any(map(job_files.is_convertible, documents)):
        kinds = ", ".join(dict.fromkeys(each.data["kind"] for each in documents))
        raise InputError(f"{documents[0].source}: holds no JobSet or RayJob, only: {kinds}")

    converted = [_convert(document, accelerator) for document in documents]
    for document, (_, notes) in zip(documents, converted, strict=True):
        for note in notes:
            print_err(f"{job_files.title(document)}: {note}")
    objects = [each for each, _ in converted]
    if output is Format.JSON:
        print_data(one_or_list(objects), output)
    else:
        print_out(to_stream(objects))


def _convert(document: Document, accelerator: str | None) -> tuple[Json, list[str]]:
    if not job_files.is_convertible(document):
        return document.data, ["passed through unchanged"]
    conversion = job_files.convert(document, BUILTIN, accelerator)
    notes = list(conversion.notes)
    try:
        check_size(conversion.job["spec"])
        job_files.check_spec(validate(MultisliceJobSpec, conversion.job["spec"], "spec"), BUILTIN)
    except InputError as error:
        title = job_files.title(document)
        raise InputError(f"{document.source}: {title} would not be a valid job: {error}") from None
    try:
        job_files.check_name(conversion.job["metadata"])
    except InputError as error:  # often a placeholder, which the user's own tools will fill in
        notes.append(str(error))
    return conversion.job, notes
