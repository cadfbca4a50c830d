"""`$(VAR)` in a command or a variable, by Kubernetes' rules."""

import re
from collections.abc import Mapping

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_VARIABLE = re.compile(r"\$\((\w+)\)")


def expand(word: str, env: Mapping[str, str]) -> str:
    """`$$` gives `$`; an unknown variable stays as it is written; values are not expanded again."""
    # No reference ends after the last ")". Searching there would take quadratic time on many a "$(".
    end = word.rfind(")") + 1
    head = _REFERENCE.sub(lambda found: "$" if found[1] is None else env.get(found[1], found[0]), word[:end])
    return head + word[end:].replace("$$", "$")


def with_template(given: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """An attempt's variables under the template's own, which may refer to them.

    The kubelet has already dealt with `$$` and with the variables that it knew, and left the rest as written.
    """

    def fill(value: str) -> str:
        return _VARIABLE.sub(lambda found: given.get(found[1], found[0]), value)

    return {**given, **{name: fill(value) for name, value in own.items()}}
