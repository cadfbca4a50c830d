"""`sliceway controller`."""

from pathlib import Path
from typing import Annotated

import typer

from sliceway.cli.options import Kubeconfig, KubeContext
from sliceway.controller import config as configs
from sliceway.controller import main


def controller(
    config: Annotated[Path, typer.Option(help="The controller's configuration file.")],
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    main.run(configs.load(config), kubeconfig, context)
