"""`sliceway convert`. It needs no cluster."""

from sliceway.api.errors import InputError
from sliceway.api.job import MultisliceJobSpec
from sliceway.api.limits import check_size
from sliceway.api.validation import validate
from sliceway.cli.commands import job_files
from sliceway.cli.terminal import Format, one_or_list, print_data, print_err, print_out
from sliceway.cli.yaml_text import to_stream
from sliceway.convert.draft import Json
from sliceway.convert.kueue import admission, queues
from sliceway.convert.kueue.objects import Setup, is_kueues, read_setup
from sliceway.inputs.document import Document
from sliceway.topology.catalogue import BUILTIN

_NOT_INDEXED = "a Job is converted only if it has completionMode: Indexed"


def run(file: str, accelerator: str | None, output: Format | None) -> None:
    documents = job_files.read_objects(file)
    kueues = job_files.kueue_objects(documents)
    if not kueues and not any(map(job_files.is_convertible, documents)):
        kinds = ", ".join(dict.fromkeys(each.data["kind"] for each in documents))
        why = f"; {_NOT_INDEXED}" if "Job" in kinds.split(", ") else ""
        raise InputError(
            f"{documents[0].source}: holds no {job_files.CONVERTIBLE}, and no ClusterQueue or Cohort, "
            f"only: {kinds}{why}"
        )

    setup = read_setup(kueues)
    others = [each for each in documents if not (kueues and is_kueues(each))]
    # Queues go first, so that `kubectl apply` makes them before the jobs that name them.
    objects, notes = queues.convert(setup, others, BUILTIN, accelerator)
    for document in others:
        converted, remarks = _convert(document, setup, accelerator)
        objects.append(converted)
        notes += [f"{job_files.title(document)}: {remark}" for remark in remarks]
    for note in notes:
        print_err(note)
    if output is Format.JSON:
        print_data(one_or_list(objects), output)
    else:
        print_out(to_stream(objects))


def _convert(document: Document, setup: Setup, accelerator: str | None) -> tuple[Json, list[str]]:
    if not job_files.is_convertible(document):
        why = f"; {_NOT_INDEXED}" if document.data["kind"] == "Job" else ""
        return document.data, [f"passed through unchanged{why}"]
    notes = admission.apply(document, setup)
    conversion = job_files.convert(document, BUILTIN, accelerator)
    notes += conversion.notes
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
