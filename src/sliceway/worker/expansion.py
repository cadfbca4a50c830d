"""`$(VAR)` in a command, by Kubernetes' rules."""

import re
from collections.abc import Mapping

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def expand(word: str, env: Mapping[str, str]) -> str:
    """`$$` gives `$`; an unknown variable stays as it is written; values are not expanded again."""
    return _REFERENCE.sub(lambda found: "$" if found[1] is None else env.get(found[1], found[0]), word)
