"""`jobs --contexts` and `fleet --contexts`: several clusters in one listing."""

from sliceway.cli.clusters.contexts import ask_all
from sliceway.cli.commands import fleet, jobs
from sliceway.cli.commands.lookup import Job, list_jobs, warn_of_invalid
from sliceway.cli.commands.target import Target
from sliceway.cli.terminal import Format, as_list, print_data, print_err, print_out, print_table
from sliceway.kube.client import Client
from sliceway.view import cluster as views


def list_all_jobs(
    target: Target, contexts: str, everywhere: bool, selector: str | None, active: bool, output: Format | None
) -> None:
    async def fetch(client: Client, namespace: str) -> list[Job]:
        found = await list_jobs(client, None if everywhere else namespace, selector)
        return [job for job in found if not (active and job.view.finished)]

    answers = ask_all(target, contexts, fetch)
    listed = [(context, job) for context, found in answers.results.items() for job in found]
    listed.sort(key=lambda each: each[1].view.created_at)
    warn_of_invalid(job.view for _, job in listed)
    items = [{"context": context, **job.public()} for context, job in listed]
    if print_data(as_list(items) | {"unreachable": answers.unreachable()}, output):
        return
    if not listed:
        print_err(f"No jobs in {', '.join(answers.results)}.")
        return

    # Each context has a namespace of its own.
    with_namespace = everywhere or len({job.namespace for _, job in listed}) > 1
    header, rows = jobs.table([job for _, job in listed], with_namespace, output is Format.WIDE)
    print_table(
        ("CONTEXT", *header), ([context, *row] for (context, _), row in zip(listed, rows, strict=True))
    )


def show_all_fleets(target: Target, contexts: str, output: Format | None) -> None:
    answers = ask_all(target, contexts, views.read)
    reports = [{"context": context, **fleet.describe(view)} for context, view in answers.results.items()]
    for report in reports:
        for warning in report["warnings"]:
            print_err(f"warning: context {report['context']}: {warning}")
    if print_data({"clusters": reports, "unreachable": answers.unreachable()}, output):
        return
    for index, report in enumerate(reports):
        if index:
            print_out()
        print_out(f"Context {report['context']}:\n")
        fleet.print_tables(report, output is Format.WIDE)
