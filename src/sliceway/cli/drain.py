"""`sliceway drain`."""

from typing import Annotated

import typer

from sliceway.cli.options import Kubeconfig, KubeContext, with_client
from sliceway.operations import drain as draining


def drain(
    target: Annotated[
        str,
        typer.Argument(metavar="NODE|DOMAIN", help="A node, a domain such as v5e/pool-7, or a node pool."),
    ],
    undo: Annotated[bool, typer.Option("--undo", help="End the drain, and lift any quarantine.")] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Have the gangs on these hosts save and move, and place no more there.

    Returns at once. Pods that are not Sliceway's are left alone.
    """
    outcomes = with_client(kubeconfig, context, lambda client: draining.drain(client, target, undo))
    for node, outcome in outcomes.items():
        print(f"node/{node} {outcome}")
