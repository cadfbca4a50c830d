"""From an accelerator's name to its shape, for the built-in families and an operator's own."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import Field

from sliceway.api.errors import InputError, quoted
from sliceway.api.model import Model
from sliceway.topology.builtin import FAMILIES, LEVELS
from sliceway.topology.family import Family, sides
from sliceway.topology.health import HealthRules
from sliceway.topology.shape import Shape

__all__ = ["BUILTIN", "Catalogue", "CatalogueExtension", "Family", "google_name"]

_LONGEST_NAME = 63


class Catalogue:
    """The known accelerator families, network levels and health signals."""

    def __init__(
        self,
        families: Iterable[Family],
        levels: Mapping[str, Iterable[str]],
        health: HealthRules | None = None,
    ) -> None:
        self.health = health or HealthRules()
        self.families: tuple[Family, ...] = tuple(families)
        # Network level -> node label keys, widest level first.
        self.levels: Mapping[str, tuple[str, ...]] = {name: tuple(keys) for name, keys in levels.items()}
        if "domain" in self.levels:
            raise InputError("levels: `domain` is built in; give the level another name")
        self._by_name: dict[str, Family] = {}
        for family in self.families:
            for name in (family.name, *family.aliases):
                if self._by_name.setdefault(name, family) is not family:
                    raise InputError(f"accelerators: the name {name} is used twice")

    def extended(
        self,
        accelerators: Iterable[Family] = (),
        levels: Mapping[str, Iterable[str]] | None = None,
        health: HealthRules | None = None,
    ) -> "Catalogue":
        """With more families and levels. One that has a known name replaces it.

        New families are tried first on a node's labels. Levels keep the order given, after the
        known ones that are not named.
        """
        added = tuple(accelerators)
        replaced = {family.name for family in added}
        kept = [family for family in self.families if family.name not in replaced]
        levels = levels or {}
        kept_levels = {name: keys for name, keys in self.levels.items() if name not in levels}
        return Catalogue([*added, *kept], {**kept_levels, **levels}, health or self.health)

    def family(self, name: str) -> Family:
        family = self._by_name.get(name.strip().lower())
        if family is None:
            raise InputError(f"unknown accelerator family {quoted(name)}; {self._advice(name)}")
        return family

    def is_family(self, name: str) -> bool:
        return name.strip().lower() in self._by_name

    def shape(self, name: str) -> Shape:
        """The slice that `name` stands for. Every spelling of one slice gives an equal Shape."""
        prefix, _, suffix = name.strip().lower()[:_LONGEST_NAME].partition("-")
        family = self._by_name.get(prefix)
        if family is None:
            raise InputError(f"unknown accelerator {quoted(name)}; {self._advice(name)}")
        shape = family.shapes_by_suffix.get(suffix)
        if shape is None:
            nearest = ", ".join(_nearest(family, suffix))
            raise InputError(f"{quoted(name)} is not a legal {family.name} slice; the nearest: {nearest}")
        return shape

    def _advice(self, name: str) -> str:
        """The likeliest meaning of a name whose family is unknown, and the families that there are."""
        known = "the families are " + ", ".join(family.name for family in self.families)
        words = re.split(r"[-_ /]+", name.strip().lower()[:_LONGEST_NAME])
        for cutoff in (1, 0.6):
            for index, word in enumerate(words):
                for close in difflib.get_close_matches(word, self._by_name, n=1, cutoff=cutoff):
                    family = self._by_name[close]
                    suffix = "".join(words[index + 1 : index + 2])
                    guess = _nearest(family, suffix)[0] if suffix else family.name
                    return f"did you mean {guess}? Otherwise, {known}"
        return known


def _nearest(family: Family, suffix: str) -> list[str]:
    """Up to three legal names, nearest first, written the way that `suffix` is."""
    numbers = [int(digits) for digits in re.findall(r"[0-9]+", suffix)] or [0]
    if len(numbers) > 1 and family.shapes[0].topology:
        wanted = max(1, math.prod(numbers))

        def distance(shape: Shape) -> tuple[float, int]:
            pairs = zip(sorted(sides(shape.topology)), sorted(numbers), strict=False)
            return abs(math.log(shape.chips / wanted)), sum(abs(a - b) for a, b in pairs)

        names = [f"{family.name}-{shape.topology}" for shape in sorted(family.shapes, key=distance)]
    else:
        numbered = [shape for shape in family.shapes if shape.name.partition("-")[2].isdigit()]
        numbered.sort(key=lambda shape: abs(shape.chips * family.number_per_chip - numbers[0]))
        names = [shape.name for shape in numbered]
    return list(dict.fromkeys(names))[:3]


BUILTIN = Catalogue(FAMILIES, LEVELS)


def google_name(shape: Shape, catalogue: Catalogue = BUILTIN) -> str:
    """What Google calls a TPU slice, as in TPU_ACCELERATOR_TYPE: v5litepod-16, v5p-128."""
    prefix = "v5litepod" if shape.family == "v5e" else shape.family
    return f"{prefix}-{shape.chips * catalogue.family(shape.family).number_per_chip}"


class CatalogueExtension(Model):
    """The keys with which a config file or a scenario adds to the catalogue."""

    accelerators: tuple[Family, ...] = Field((), max_length=64, description="More accelerator families.")
    levels: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = Field(
        {}, description="Network levels, widest first, each with the node labels that may give it."
    )
    health: HealthRules = Field(default_factory=HealthRules, description="What nodes' signals mean.")

    def catalogue(self) -> Catalogue:
        return BUILTIN.extended(self.accelerators, self.levels, self.health)
