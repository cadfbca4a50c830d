"""Whether a command can be started before its attempt's variables are known.

A Python process parks when it reads such a variable. The kubelet's `$(VAR)` and a shell cannot wait for
one, so this looks for uses of them in the command, in the template's variables and in shell scripts.
"""

import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from sliceway.worker.helper.standby.variables import is_per_attempt
from sliceway.worker.protocol import ray as ray_protocol

_REFERENCE = re.compile(r"\$[({]?(\w+)")
# A shell's `$(ls checkpoints)` would be stale by the next attempt. These few give the same answer later.
_SUBSTITUTION = re.compile(
    r"`|\$\((?![A-Z_][A-Z0-9_]*\)|\(|(cd|dirname|basename|realpath|pwd|nproc|which)\b)"
)
_SHELL_SCRIPT = re.compile(rb"#![^\n]*sh\b")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_LARGEST_SCRIPT = 1 << 20
_MOST_WORDS = 1000


def shell_scripts(command: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    """The text of each shell script that the command names, by its path. It reads files, so it can block."""
    words = [word.strip("'\";&") for word in " ".join(command).split()[:_MOST_WORDS]]
    scripts = {}
    for word in [shutil.which(command[0], path=env.get("PATH")) or "", *words]:
        with suppress(OSError, ValueError):
            file = Path(word)
            if file.is_file() and file.stat().st_size <= _LARGEST_SCRIPT:
                content = file.read_bytes()
                if file.suffix == ".sh" or _SHELL_SCRIPT.match(content):
                    scripts[str(file.absolute())] = content.decode(errors="replace")
    return scripts


def why_not_early(
    command: Sequence[str], template: Mapping[str, str], scripts: Mapping[str, str]
) -> str | None:
    """Why the command must wait for its attempt, if it must."""
    if ray_protocol.MODULE in command:
        return "a host cannot run two Ray nodes of one job"
    programs = {"the command": " ".join(command)}
    programs |= {path: _COMMENT.sub("", text) for path, text in scripts.items()}
    values = {f"the variable {name}": value for name, value in template.items()}
    for place, text in (programs | values).items():
        for name in _REFERENCE.findall(text):
            if is_per_attempt(name) and name not in template:
                return f"{place} uses {name}, which changes with each attempt; read it in Python instead"
    for place, text in programs.items():
        if _SUBSTITUTION.search(text):
            return f"{place} uses the output of another command, which could be stale by the next attempt"
    return None
