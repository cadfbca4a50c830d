"""What only the leader knows about a host, as it writes it on the Node for the commands and the dashboard.

The text is a version, a colon, and JSON. The controller never decides by it.
"""

from typing import Annotated

import msgspec

VERSION = "1"
LONGEST_REASON = 400
_LONGEST_TEXT = 4096


class Withheld(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """Why chips of a host whose Node looks healthy go to no new slice."""

    set_aside: Annotated[str, msgspec.Meta(max_length=LONGEST_REASON)] = ""  # the reason, if it is
    foreign_chips: Annotated[int, msgspec.Meta(ge=0, le=4096)] = 0

    def encode(self) -> str:
        """Empty if nothing is withheld."""
        return "" if self == NOTHING else f"{VERSION}:{msgspec.json.encode(self).decode()}"


NOTHING = Withheld()


def decode(text: str) -> Withheld:
    """Text that cannot be read withholds nothing."""
    version, _, body = text.partition(":")
    if version != VERSION or len(text) > _LONGEST_TEXT:
        return NOTHING
    try:
        return msgspec.json.decode(body, type=Withheld)
    except (msgspec.DecodeError, RecursionError):
        return NOTHING
