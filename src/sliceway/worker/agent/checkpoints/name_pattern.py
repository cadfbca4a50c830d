"""Matching one file name against one part of `checkpoint.committed`, such as `epoch=*-step={step}.ckpt`.

A regular expression would backtrack without end on a pattern with many wildcards, and would hold the
interpreter's lock while it did. This instead tracks the set of positions that each token can reach.
"""

import re
from collections.abc import Sequence

_TOKEN = re.compile(r"(\{step(?::\d*d?)?\}|\*+)")
_DIGITS = re.compile(r"[0-9]*")
_ZEROS = re.compile(r"0*")
_MOST_DIGITS = 18
_STEP = "{step}"
_ANY = "*"


class NamePattern:
    """`{step}` matches a number, with any leading zeros. `*` matches any text, except a leading dot."""

    def __init__(self, text: str) -> None:
        pieces = _TOKEN.split(text)  # literal text at the even indexes, wildcards at the odd ones
        pieces[1::2] = [_ANY if piece.startswith("*") else _STEP for piece in pieces[1::2]]
        self._tokens = [piece for piece in pieces if piece]
        self.has_step = _STEP in self._tokens
        self.has_star = _ANY in self._tokens

    def matches(self, name: str, step: int = 0) -> bool:
        """Whether the name matches, with this number for every `{step}`."""
        return not self._is_hidden(name) and len(name) in _ends(self._tokens, name, 0, step)

    def step_in(self, name: str) -> int | None:
        """The step that makes the name match, if any. Where several would, it is the last in the name."""
        if self._is_hidden(name):
            return None
        index = self._tokens.index(_STEP)
        before = self._tokens[:index]
        after = self._tokens[index + 1 :]
        for start in sorted(_ends(before, name, 0, 0), reverse=True):
            # A wildcard next to {step} never takes some of the number's digits.
            if before[-1:] == [_ANY] and start and _run_end(_DIGITS, name, start - 1) >= start:
                continue
            longest = _run_end(_DIGITS, name, start)
            for end in range(min(longest, start + _MOST_DIGITS), start, -1):
                if after[:1] == [_ANY] and end < longest:
                    break
                step = int(name[start:end])
                if len(name) in _ends(after, name, end, step):
                    return step
        return None

    def _is_hidden(self, name: str) -> bool:
        return self._tokens[0] == _ANY and name.startswith(".")


def _ends(tokens: Sequence[str], name: str, start: int, step: int) -> set[int]:
    """Every position in the name at which these tokens can end, if they begin at `start`."""
    positions = {start}
    for token in tokens:
        if not positions:
            break
        if token == _ANY:
            positions = set(range(min(positions), len(name) + 1))
            continue
        text = token
        if token == _STEP:
            text = str(step)
            positions = {padded for at in positions for padded in range(at, _run_end(_ZEROS, name, at) + 1)}
        positions = {at + len(text) for at in positions if name.startswith(text, at)}
    return positions


def _run_end(characters: re.Pattern[str], name: str, start: int) -> int:
    found = characters.match(name, start)
    return found.end() if found else start
