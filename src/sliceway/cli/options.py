"""kubectl's flags, for every command that talks to a cluster."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from sliceway.cli.terminal import Format

if TYPE_CHECKING:
    from sliceway.kube.client import Client

T = TypeVar("T")

Kubeconfig = Annotated[Path | None, typer.Option("--kubeconfig", help="By default, as kubectl finds it.")]
KubeContext = Annotated[str | None, typer.Option("--context", help="The kubeconfig context to use.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="By default, the context's.")]
Output = Annotated[Format | None, typer.Option("--output", "-o", help="The output's format.")]


def with_client(kubeconfig: Path | None, context: str | None, work: Callable[["Client"], Awaitable[T]]) -> T:
    """Connects to the cluster, runs `work` and returns its result."""
    # Imported here, so that a command's --help does not wait for them.
    import asyncio

    from sliceway.kube.client import connect

    # The result is not the task's own: asyncio.run takes the repr() of that as it restores the SIGINT
    # handler (Python 3.11), which for a view of 13,000 nodes takes longer than reading them.
    results: list[T] = []

    async def connected() -> None:
        async with await connect(kubeconfig, context) as client:
            results.append(await work(client))

    asyncio.run(connected())
    return results[0]
