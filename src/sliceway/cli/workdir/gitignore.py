"""Which files git would ignore, for a walk that does not enter ignored folders."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec
from pathspec.pattern import Pattern


@dataclass(frozen=True, slots=True)
class Rule:
    """One line of an ignore file."""

    folder: Path  # that it applies to
    text: str
    pattern: Pattern

    def matches(self, path: Path, is_folder: bool) -> bool:
        """Whether it names this very path. pathspec alone would also match all that is inside a match."""
        only_folders = self.text.endswith("/")
        if only_folders and not is_folder:
            return False
        parts = path.parts[len(self.folder.parts) :]
        if "/" not in self.text.rstrip("/"):
            parts = parts[-1:]
        elif "**" not in self.text and len(parts) != self.text.strip("/").count("/") + 1:
            return False
        return bool(self.pattern.match_file("/".join(parts) + "/" * only_folders))


def read(folder: Path, file: Path) -> list[Rule]:
    if not file.is_file():
        return []
    rules = []
    for line in os.fsdecode(file.read_bytes()).removeprefix("\ufeff").replace("\r\n", "\n").split("\n"):
        with suppress(ValueError):  # git passes over a malformed line
            rules += [
                Rule(folder, line.removeprefix("!").rstrip(), pattern)
                for pattern in GitIgnoreSpec.from_lines([line]).patterns
                if pattern.include is not None
            ]
    return rules


def inherited(root: Path) -> list[Rule]:
    """The rules of the repository that a folder is in. None apply if they ignore the folder itself."""
    above = [root, *root.parents]
    top = next((each for each in above if (each / ".git").exists()), root)
    rules = read(top, top / ".git/info/exclude")
    for folder in reversed(above[: above.index(top)]):
        rules += read(folder.parent, folder.parent / ".gitignore")
        if is_ignored(folder, True, rules):
            return []
    return rules


def is_ignored(path: Path, is_folder: bool, rules: list[Rule]) -> bool:
    """The last rule that matches decides."""
    return next(
        (bool(rule.pattern.include) for rule in reversed(rules) if rule.matches(path, is_folder)), False
    )
