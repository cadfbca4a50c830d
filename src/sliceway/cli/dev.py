"""`sliceway dev`: a cluster on this machine."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from sliceway.api.durations import parse_duration
from sliceway.api.errors import InputError
from sliceway.devcluster.cluster import DEFAULT_DIR, DEFAULT_FLEET, DevCluster
from sliceway.devcluster.folder import Folder

app = typer.Typer(rich_markup_mode=None)

Dir = Annotated[Path, typer.Option("--dir", metavar="DIR", help="The cluster's folder.")]
Node = Annotated[str, typer.Argument(metavar="NODE", help="A name from `kubectl get nodes`.")]


@app.command()
def up(
    fleet: Annotated[str, typer.Option(help="Accelerators, and how many domains of each.")] = DEFAULT_FLEET,
    folder: Dir = DEFAULT_DIR,
    hollow: Annotated[
        bool, typer.Option("--hollow", help="Report pods as running without starting processes.")
    ] = False,
    no_controller: Annotated[bool, typer.Option("--no-controller", help="Start no controller.")] = False,
    binaries: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="A folder with etcd, kube-apiserver and kubectl, instead of fetching them. "
            "Default: $SLICEWAY_KUBE_BINARIES.",
        ),
    ] = None,
) -> None:
    """Start a cluster in the background, and return when it is ready."""
    if not fleet:
        raise InputError(f"--fleet is empty; write it as in {DEFAULT_FLEET}")
    cluster = DevCluster.up(
        folder,
        fleet,
        hollow=hollow,
        controller=not no_controller,
        gateway=True,
        binaries=binaries,
        detach=True,
        on_progress=lambda step: typer.echo(step, err=True),
    )
    # Only these two lines go to standard output, so that `eval "$(sliceway dev up)"` works.
    typer.echo("The cluster is ready. To use it:", err=True)
    typer.echo(f"export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}")
    typer.echo(f'export PATH={shlex.quote(str(cluster.kubectl.parent))}:"$PATH"')


@app.command()
def fail(node: Node, folder: Dir = DEFAULT_DIR) -> None:
    """Fail a host: kill its processes and mark it not ready."""
    DevCluster.open(folder).fail(node)
    typer.echo(f"{node} has failed")


@app.command()
def repair(node: Node, folder: Dir = DEFAULT_DIR) -> None:
    """Bring a host back, and withdraw its maintenance notice."""
    DevCluster.open(folder).repair(node)
    typer.echo(f"{node} is ready")


@app.command()
def notice(
    node: Node,
    shutdown: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="Also shut the node down gracefully, as on Spot: NotReady and SIGTERM at once, "
            "and no power after this long.",
        ),
    ] = None,
    folder: Dir = DEFAULT_DIR,
) -> None:
    """Announce maintenance on a host, as its cloud would."""
    seconds = None if shutdown is None else parse_duration(shutdown)
    DevCluster.open(folder).notice(node, shutdown=seconds)
    typer.echo(f"{node} has a maintenance notice")


@app.command()
def controller(folder: Dir = DEFAULT_DIR) -> None:
    """Run the cluster's controller in the foreground, in place of the one in the background."""
    DevCluster.open(folder).become_controller()


@app.command()
def down(folder: Dir = DEFAULT_DIR) -> None:
    """Stop the cluster and remove its files, but for the logs."""
    files = Folder(folder)
    was_running = files.in_use()
    DevCluster(files).down()
    typer.echo("The cluster is down" if was_running else f"No dev cluster is running in {files.root}")
