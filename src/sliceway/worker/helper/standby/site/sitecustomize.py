"""Python imports this as it starts, because the agent puts this folder first on PYTHONPATH.

That is how a program that does not use Sliceway's helper, and torchrun itself, come to park.
"""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def _run_the_images_own() -> None:
    """Python imports only the first sitecustomize on its path, and the image may have one too."""
    here = str(Path(__file__).parent)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _install() -> None:
    try:
        from sliceway.worker.helper.standby import parking
    except (ImportError, SyntaxError, TypeError):
        return  # an older Python or an older Sliceway: the agent sees no parking point, and starts no standby
    parking.install()


try:
    _run_the_images_own()
finally:
    _install()
