"""`sliceway install`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sliceway.cli.options import Kubeconfig, KubeContext, with_client
from sliceway.cli.terminal import print_out
from sliceway.cli.yaml_text import to_stream
from sliceway.operations import configuration
from sliceway.operations import install as installing


def install(
    image: Annotated[
        str | None,
        typer.Option(help="Your build of Sliceway's Dockerfile. By default, the image already installed."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="Replace the controller's configuration with this file's settings.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the YAML of a first installation; needs no cluster.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Install Sliceway in a cluster, or upgrade it. Running jobs and your configuration are kept."""
    text = configuration.from_file(config) if config else None
    objects = installing.render(image, text)
    if dry_run:
        print_out(to_stream(objects))
        return

    objects = with_client(kubeconfig, context, lambda client: installing.install(client, image, text, print))
    if (name := installing.image_of(objects)) == installing.image_of(installing.render(None, None)) != image:
        print(
            f"warning: no image is published, so the pods start only on nodes that already have {name}. "
            "Build the Dockerfile, push it to your registry, and run `sliceway install --image IMAGE`.",
            file=sys.stderr,
        )
    print("Installed. `sliceway doctor` says when the controller leads, and which nodes it understands.")
