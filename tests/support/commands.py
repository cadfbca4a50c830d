"""Runs the sliceway command in the test's own process, which saves a second of imports for each call."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any

import pytest

from sliceway.cli.main import main


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def rows(self) -> list[list[str]]:
        assert self.code == 0, self.err
        return [line.split() for line in self.out.splitlines()]


def sliceway(*args: object, input: str = "") -> Result:
    """An exception that would be a traceback is raised."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.TextIOWrapper(io.BytesIO(), "utf-8")
    with (
        pytest.MonkeyPatch.context() as patch,
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as exit,
    ):
        patch.setattr(sys, "argv", ["sliceway", *map(str, args)])
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input.encode())))
        patch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it
        main()
    out.seek(0)
    err.seek(0)
    return Result(exit.value.code or 0, out.read(), err.read())
