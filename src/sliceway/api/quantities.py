"""Kubernetes resource quantities, such as 500m, 16Gi and 1e3."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from sliceway.api.errors import InputError, quoted

_SCALES: dict[str, Fraction] = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"\+?(?P<number>[0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})"
    rf"([eE](?P<exponent>[+-]?[0-9]{{1,2}})|(?P<suffix>{'|'.join(_SCALES)}))"
)


# A fleet repeats the same few quantities on every node.
@lru_cache(maxsize=4096)
def parse_quantity(text: str | int | float) -> int:
    """Thousandths of a unit, rounded up as Kubernetes does. YAML gives numbers as well as strings."""
    match = _QUANTITY.fullmatch(str(text).strip())
    if match is None:
        raise InputError(f"{quoted(text)} is not a quantity; write one such as 4, 500m or 16Gi")
    scale = Fraction(10) ** int(match["exponent"]) if match["exponent"] else _SCALES[match["suffix"]]
    return math.ceil(Fraction(match["number"]) * scale * 1000)
