"""Structured logs: one JSON object a line, on standard error."""

import asyncio
import json
import logging
from datetime import UTC, datetime

_EXTRAS = ("job", "jobUid", "attempt")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: getattr(record, name) for name in _EXTRAS if hasattr(record, name)},
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("sliceway").setLevel(logging.INFO)
    logging.getLogger("grpc._cython.cygrpc").addFilter(lambda record: not _is_about_a_stopped_server(record))


def _is_about_a_stopped_server(record: logging.LogRecord) -> bool:
    """gRPC complains of the streams that are open when a term ends, and there always are some."""
    return isinstance(record.msg, asyncio.InvalidStateError) or "due to server stop" in str(record.msg)
