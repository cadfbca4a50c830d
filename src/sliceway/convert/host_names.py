"""Replaces the first pod's host name with rank 0's address, and reports other pods' names.

Such names are often put together from variables, as in `$(JOB_NAME)-0.$(SERVICE)`.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial

from sliceway.convert import identity
from sliceway.convert.draft import Draft, Json

FIRST_ADDRESS = "$(SLICEWAY_RANK0_ADDRESS)"

# Gives a pattern for a text, written out or through any of a container's variables that holds it.
Speller = Callable[[str], str]

_CLUSTER_DOMAIN = r"(?:\.[-\w$(){}]+\.svc(?:\.cluster\.local)?)?"


def replace(
    draft: Draft, constants: Mapping[str, str], patterns: Callable[[Speller], tuple[str, str]]
) -> None:
    """`constants` are the values of labels. `patterns` match the first pod's name, and any pod's."""
    for container in draft.containers:
        values = {
            each["name"]: constants.get(identity.key_read_by(each.get("valueFrom", {}).get("fieldRef", {})))
            or each.get("value")
            for each in container.get("env", [])
        }
        first_pod, any_pod = patterns(partial(_spellings, values=values))
        first = re.compile(rf"{first_pod}{_CLUSTER_DOMAIN}(?![-\w])")
        if any(container is each for each in draft.workers):
            for each in container.get("env", []):
                if "value" in each:
                    each["value"] = first.sub(FIRST_ADDRESS, each["value"])
            for key in ("command", "args"):
                if key in container:
                    container[key] = [first.sub(FIRST_ADDRESS, word) for word in container[key]]
        for text in texts(container):
            if other := re.search(any_pod, text):
                draft.note(f"{other[0]} will not resolve; workers reach rank 0 at SLICEWAY_RANK0_ADDRESS")


def leave_own_rendezvous(draft: Draft) -> None:
    """A program that names rank 0 arranges its own rendezvous, on its own port."""
    if any(FIRST_ADDRESS in text for worker in draft.workers for text in texts(worker)):
        draft.spec["framework"] = "None"


def texts(container: Json) -> list[str]:
    values = [each.get("value", "") for each in container.get("env", [])]
    return [*container.get("command", []), *container.get("args", []), *values]


def _spellings(text: str, values: Mapping[str, str | None]) -> str:
    holders = [name for name, value in values.items() if value == text]
    forms = [text, *(form for name in holders for form in (f"$({name})", f"${{{name}}}", f"${name}"))]
    return f"(?:{'|'.join(map(re.escape, forms))})"
