"""The errors that a user is meant to read. Any other exception is a bug."""


class SlicewayError(Exception):
    """Something failed for a reason that the message states. The command exits 1."""


class InputError(SlicewayError):
    """The input is wrong; the message names the cause and the fix. The command exits 2."""


def quoted(value: object, limit: int = 60) -> str:
    """A user's value as it may appear in a message: short, on one line, control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")
