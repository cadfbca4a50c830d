"""`sliceway dashboard`."""

import asyncio
import signal
from contextlib import suppress
from typing import Annotated

import typer

from sliceway.cli.options import Kubeconfig, KubeContext, with_client
from sliceway.dashboard.feed import Feed
from sliceway.dashboard.server import serving
from sliceway.kube.client import Client
from sliceway.view.cluster import LiveView


def dashboard(
    port: Annotated[
        int, typer.Option(min=0, max=65535, show_default=False, help="On 127.0.0.1; by default a free one.")
    ] = 0,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            help="Whose jobs to show if you may not list every namespace's; by default the context's.",
        ),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Serve a live, read-only page of the fleet, the queue and the jobs, and print its address."""

    async def serve(client: Client) -> None:
        live = await LiveView.open(client, namespace)
        async with serving(Feed(live, client.server), port) as address:
            following = asyncio.create_task(live.run())
            for stop in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(stop, following.cancel)
            typer.echo(
                "Open this address. It shows what you may see to whoever has it. Ctrl-C stops.", err=True
            )
            typer.echo(address)
            with suppress(asyncio.CancelledError):
                await following

    with_client(kubeconfig, context, serve)
