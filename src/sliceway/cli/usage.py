"""The flags and help of `sliceway usage`."""

from enum import StrEnum
from typing import Annotated

import typer

from sliceway.cli.commands.target import Target
from sliceway.cli.options import Kubeconfig, KubeContext


class Grouping(StrEnum):
    QUEUE = "queue"
    NAMESPACE = "namespace"


class UsageFormat(StrEnum):
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"


def usage(
    since: Annotated[
        str, typer.Option(metavar="TIME", help="A time ago, or a date in UTC such as 2026-03-01.")
    ] = "7d",
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="The same; the period ends before it. By default, now.")
    ] = None,
    by: Annotated[Grouping, typer.Option(help="What a row stands for.")] = Grouping.QUEUE,
    queue: Annotated[str | None, typer.Option(metavar="NAME", help="Count only this queue.")] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Count only this namespace.")
    ] = None,
    output: Annotated[UsageFormat | None, typer.Option("--output", "-o", help="The output's format.")] = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show the chip-hours that each queue or namespace held, and how many became work that was kept.

    Deleted jobs and serving replicas count too. Usage is kept by the hour, for 400 days.
    """
    from sliceway.cli.commands import usage

    usage.run(Target(kubeconfig, context, namespace), since, until, by.value, queue, output)
