"""YAML as people write it, which Kubernetes reads back as the same values."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

# PyYAML would leave these bare, and other readers take them for numbers or truth values.
_AMBIGUOUS = re.compile(
    r"[-+.]?[0-9][0-9_.]*([eE][-+]?[0-9]+)?|0[oOxXbB][0-9a-fA-F_]+|[yn]|true|false|null", re.I
)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _string(dumper: _Dumper, text: str) -> yaml.Node:
    style = "|" if "\n" in text else '"' if _AMBIGUOUS.fullmatch(text) else None
    if not text.replace("\n", "").isprintable():
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    on_one_line = dumper.default_flow_style or all(isinstance(each, int) for each in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=on_one_line)


_Dumper.add_representer(str, _string)
_Dumper.add_representer(list, _list)


def to_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def to_stream(documents: Iterable[object]) -> str:
    return "---\n".join(map(to_yaml, documents)).removesuffix("\n")


def to_line(data: object) -> str:
    """In flow style, on one line."""
    text = yaml.dump([data], Dumper=_Dumper, sort_keys=False, default_flow_style=True, width=2**30)
    return text.strip()[1:-1]
