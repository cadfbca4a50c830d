"""`sliceway dev`: a cluster on this machine."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from sliceway.api.durations import parse_duration
from sliceway.api.errors import InputError
from sliceway.devcluster.cluster import DEFAULT_DIR, DEFAULT_FLEET, DevCluster
from sliceway.devcluster.folder import Folder
from sliceway.devcluster.standin.autoscaler.settings import BEST_EFFORT, QUEUED

app = typer.Typer(rich_markup_mode=None)

Dir = Annotated[Path, typer.Option("--dir", metavar="DIR", help="The cluster's folder.")]
Node = Annotated[str, typer.Argument(metavar="NODE", help="A name from `kubectl get nodes`.")]


@app.command()
def up(
    context: typer.Context,
    fleet: Annotated[str, typer.Option(help="Accelerators, and how many domains of each.")] = DEFAULT_FLEET,
    on_demand: Annotated[
        str,
        typer.Option(
            metavar="POOLS",
            help="Domains that a stand-in autoscaler adds when asked, as in v5e-16=4. "
            "The fleet is then empty unless --fleet is given.",
        ),
    ] = "",
    provisioning_class: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help=f"Ask it with ProvisioningRequests of {QUEUED} or {BEST_EFFORT}."),
    ] = None,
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
    if provisioning_class and not (on_demand and provisioning_class in (QUEUED, BEST_EFFORT)):
        raise InputError(f"--provisioning-class needs --on-demand, and is {QUEUED} or {BEST_EFFORT}")
    source = context.get_parameter_source("fleet")
    if on_demand and source and source.name == "DEFAULT":
        fleet = ""
    if not fleet and not on_demand:
        raise InputError(f"--fleet is empty; write it as in {DEFAULT_FLEET}")
    cluster = DevCluster.up(
        folder,
        fleet,
        on_demand=on_demand,
        provisioning_class=provisioning_class,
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
def autoscaler(
    delay: Annotated[str, typer.Option(metavar="DURATION", help="How long new nodes take.")] = "2s",
    idle: Annotated[str, typer.Option(metavar="DURATION", help="How long unneeded nodes stay.")] = "10s",
    booking: Annotated[
        str, typer.Option(metavar="DURATION", help="When a provisioned request's booking expires.")
    ] = "30s",
    stock: Annotated[int | None, typer.Option(min=0, help="A stock-out beyond so many domains.")] = None,
    partial: Annotated[bool, typer.Option("--partial", help="New domains lack their last host.")] = False,
    folder: Dir = DEFAULT_DIR,
) -> None:
    """Set how the stand-in autoscaler behaves. What is not given goes back to its default."""
    times = {"delay": parse_duration(delay), "idle": parse_duration(idle), "booking": parse_duration(booking)}
    DevCluster.open(folder).autoscaler(**times, stock=stock, partial=partial)
    typer.echo("The autoscaler has its new settings")


@app.command()
def revoke(node: Node, folder: Dir = DEFAULT_DIR) -> None:
    """Take back the domain of a node that the stand-in autoscaler added."""
    DevCluster.open(folder).revoke(node)
    typer.echo(f"The domain of {node} has gone")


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
