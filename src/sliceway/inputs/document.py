"""A YAML document that remembers its lines, stays within limits, and takes `--set` overrides.

Values are built from the parser's events rather than by PyYAML's constructor. That lets each limit be
checked before a deep or aliased value is built, and avoids YAML 1.1's surprises (`no` is false, `010` is 8,
`1:30` is 90).
"""

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from sliceway.api.errors import InputError, quoted
from sliceway.api.validation import Location, M, describe, dotted_path, location
from sliceway.inputs.text import read_text

MAX_MEGABYTES = 4
MAX_DEPTH = 32
# These two count an alias as a copy of its anchor.
MAX_VALUES = 500_000
MAX_CHARACTERS = 32_000_000

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,30}(?<!_)")
_DECIMAL = re.compile(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]{1,2})?")
_OCTAL = re.compile(r"0o?([0-7]{1,30})")
_KUBERNETES_WORDS = {"yes": True, "on": True, "no": False, "off": False}


@dataclass
class Document:
    """Parsed data, with the line or `--set` flag that each value came from, for error messages."""

    source: str
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    overrides: dict[Location, str] = field(default_factory=dict)

    def validate(self, model: type[M]) -> M:
        """Returns the data as a `model`, or raises an InputError that names the field and its line."""
        try:
            return model.model_validate(self.data, by_name=False)
        except ValidationError as error:
            raise InputError(f"{self._place(location(error))}: {describe(error, model)}") from None

    def error(self, path: Location, problem: object) -> InputError:
        return InputError(f"{self._place(path)}: {dotted_path(path)}: {problem}")

    def override(self, assignment: str) -> None:
        """Apply `path=value`. A list's item goes by index or by name, and `null` removes a key."""
        origin = f"--set {quoted(assignment)}"
        dotted, equals, text = assignment.partition("=")
        steps = [step for step in re.split(r"[.\[\]]", dotted.strip()) if step]
        if not equals or not 0 < len(steps) <= MAX_DEPTH:
            raise InputError(f"{origin}: write path=value, as in failures.repair=2h")
        value = next((document.data for document in parse(text, origin)), None)
        parent: Any = self.data
        path: list[Any] = []
        for step in steps:
            key = _key_in(parent, step, f"{origin}: {'.'.join(steps[: len(path)]) or 'the document'}")
            path.append(key)
            if len(path) < len(steps):
                if isinstance(parent, dict) and parent.get(key) is None:
                    parent[key] = {}
                    self.overrides[tuple(path)] = origin
                parent = parent[key]
        if value is not None:
            parent[path[-1]] = value
        elif isinstance(parent, list) or path[-1] in parent:
            del parent[path[-1]]
        else:
            raise InputError(
                f"{origin}: {'.'.join(steps[:-1]) or 'the document'} has no {quoted(steps[-1])} to remove"
            )
        self.overrides[tuple(path)] = origin

    def _place(self, path: Location) -> str:
        for length in range(len(path), 0, -1):
            if path[:length] in self.overrides:
                return f"{self.source}, {self.overrides[path[:length]]}"
            if path[:length] in self.lines:
                return f"{self.source}, line {self.lines[path[:length]]}"
        return self.source


def _key_in(parent: object, step: str, where: str) -> int | str:
    if isinstance(parent, dict):
        return step
    if not isinstance(parent, list):
        raise InputError(f"{where} is a single value, so it has no {quoted(step)}")
    for index, item in enumerate(parent):
        if step == str(index) or (isinstance(item, dict) and item.get("name") == step):
            return index
    raise InputError(f"{where} has no item {quoted(step)}; give a name, or an index below {len(parent)}")


def read_documents(path: Path) -> list[Document]:
    return parse(read_text(path, MAX_MEGABYTES), str(path))


def parse(text: str, source: str, kubernetes: bool = False) -> list[Document]:
    """The documents in `text` that are not empty. `kubernetes` reads `0644` and `yes` as kubectl does."""
    # Text that was pasted from a web page has no-break spaces, which YAML does not take for spaces.
    text = text.replace("\u00a0", " ")
    try:
        return [each for each in _Builder(text, source, kubernetes).documents() if each.data is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        has_tab = "\t" in "".join(text.split("\n")[line : line + 1])
        advice = "; indent with spaces, not tabs" if has_tab else ""
        raise InputError(f"{source}, line {line + 1}: is not YAML: {error.problem}{advice}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{source}: is not YAML: {str(error).splitlines()[0]}") from None


def parse_one(text: str, source: str, kubernetes: bool = False) -> Document:
    """The only document in `text`. Where there is none, an empty mapping."""
    first, *more = parse(text, source, kubernetes) or [Document(source, {})]
    if more:
        raise InputError(f"{source}, line {more[0].lines[()]}: a second document begins; keep only one")
    return first


@dataclass(frozen=True, slots=True)
class _Anchor:
    """An anchored value, and what each alias of it counts toward the limits."""

    value: object
    values: int
    characters: int
    depth: int


class _Builder:
    def __init__(self, text: str, source: str, kubernetes: bool) -> None:
        self._plain = _plain_for_kubernetes if kubernetes else _plain
        self._events: Iterator[Any] = yaml.parse(text, Loader=_Parser)
        self._document = Document(source)
        self._anchors: dict[str, _Anchor] = {}
        self._values = 0
        self._characters = 0
        self._deepest = 0

    def documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._document = Document(self._document.source)
                self._document.data = self._value(next(self._events), ())
                yield self._document

    def _value(self, event: Any, path: Location) -> object:
        self._document.lines.setdefault(path, _line_of(event))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(event, f"the alias *{event.anchor} has no complete anchor before it")
            anchor = self._anchors[event.anchor]
            self._count(event, anchor.values, anchor.characters, len(path) + anchor.depth)
            return copy.deepcopy(anchor.value)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise self._refusal(event, f"the tag {quoted(event.tag)} is not supported; remove it")
        values_before = self._values
        characters_before = self._characters
        deepest_before = self._deepest
        self._deepest = 0
        self._count(event, 1, len(getattr(event, "value", "")), len(path))
        value: object
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*path, index)) for index, item in enumerate(self._children())]
        else:
            value = event.value if event.style or event.tag else self._plain(event.value)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(
                value,
                values=self._values - values_before,
                characters=self._characters - characters_before,
                depth=self._deepest - len(path),
            )
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _mapping(self, path: Location) -> dict[str, object]:
        mapping: dict[str, object] = {}
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._refusal(event, "a key must be plain text")
            if event.value in mapping:
                first = self._document.lines[(*path, event.value)]
                raise self._refusal(event, f"the key {quoted(event.value)} is already on line {first}")
            self._document.lines[(*path, event.value)] = _line_of(event)
            self._characters += len(event.value)
            mapping[event.value] = self._value(next(self._events), (*path, event.value))
        merged = mapping.pop("<<", [])
        defaults: dict[str, object] = {}
        for each in reversed(merged) if isinstance(merged, list) else [merged]:  # the first one wins
            if not isinstance(each, dict):
                raise self._document.error((*path, "<<"), "must be an alias of a mapping")
            defaults |= each
        return defaults | mapping

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._refusal(event, f"is nested deeper than the limit of {MAX_DEPTH} levels")
        if self._values > MAX_VALUES:
            raise self._refusal(event, f"has more than the limit of {MAX_VALUES:,} values, aliases included")
        if self._characters > MAX_CHARACTERS:
            limit = f"the limit of {MAX_CHARACTERS:,} characters"
            raise self._refusal(event, f"has more than {limit}, aliases included")

    def _refusal(self, event: Any, problem: str) -> InputError:
        return InputError(f"{self._document.source}, line {_line_of(event)}: {problem}")


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _plain_for_kubernetes(text: str) -> object:
    if octal := _OCTAL.fullmatch(text):
        return int(octal[1], 8)
    return _KUBERNETES_WORDS.get(text.lower(), _plain(text))


def _plain(text: str) -> object:
    if len(text) > 40:
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    return float(text) if _DECIMAL.fullmatch(text) else text
