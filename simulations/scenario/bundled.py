"""The scenarios that come with Sliceway."""

from pathlib import Path

from sliceway.api.errors import InputError, quoted
from sliceway.inputs.document import read_documents

_FOLDER = Path(__file__).parent.with_name("scenarios")


def bundled_scenarios() -> dict[str, str]:
    """Descriptions by name."""
    return {name: read_documents(path)[0].data["description"] for name, path in _paths().items()}


def find_scenario(name: str) -> Path:
    """The file of this name if there is one, and otherwise the bundled scenario."""
    bundled = _paths()
    try:
        if Path(name).exists() and not (name in bundled and Path(name).is_dir()):
            return Path(name)
    except OSError as error:
        raise InputError(f"{quoted(name)}: cannot be read: {error.strerror}") from None
    if name.lower() not in bundled:
        raise InputError(f"{name}: is no file, and none of the bundled scenarios: {', '.join(bundled)}")
    return bundled[name.lower()]


def _paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.yaml"), key=lambda path: path.stem)}
