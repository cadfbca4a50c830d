"""The first release, unpacked from git history, so that it can be run beside today's code."""

import subprocess
import sys
import venv
from pathlib import Path

RELEASE = "b96e51c"
CHECKOUT = Path(__file__).resolve().parents[1]


def unpack(tree: Path, commit: str = RELEASE) -> Path:
    """Fills `tree`, and returns a Python in which `sliceway` is that commit's. It needs a full git clone."""
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", commit], check=True, capture_output=True)
    tree.mkdir(exist_ok=True)
    # tar keeps the links from src/sliceway to the top-level folders.
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    venv.create(tree / ".venv", symlinks=True)
    [packages] = tree.glob(".venv/lib/python*/site-packages")
    dependencies = [path for path in sys.path if path.endswith("site-packages")]
    (packages / "release.pth").write_text("\n".join([str(tree / "src"), *dependencies]))
    return tree / ".venv/bin/python"
