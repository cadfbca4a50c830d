import subprocess
import sys
from importlib.metadata import version

import pytest

from sliceway.api.errors import SlicewayError
from sliceway.cli import main as cli
from tests.support.commands import Result, sliceway


def test_a_slice_is_described_in_json():
    assert sliceway("shapes", "V5P-128", "--json").json == {
        "name": "v5p-128",
        "family": "v5p",
        "chips": 64,
        "hosts": 16,
        "topology": "4x4x4",
        "peakBf16Flops": 64 * 459e12,
        "hbmBytes": 64 * 95 * 2**30,
    }


def test_no_name_lists_the_families_and_a_family_lists_its_slices():
    def first_column(*args):
        return " ".join(line.split()[0] for line in sliceway("shapes", *args).out.splitlines()[1:])

    assert first_column() == "v4 v5e v5p v6e tpu7x trn1 trn2 inf2 h100 gb200 gb300 cpu"
    assert first_column("trn2") == "trn2-16 trn2-32 trn2-64"
    assert [shape["hosts"] for shape in sliceway("shapes", "trn2", "--json").json] == [1, 2, 4]


def test_an_illegal_name_exits_2_with_one_line():
    message = "error: 'v5e-100' is not a legal v5e slice; the nearest: v5e-128, v5e-64, v5e-32\n"
    assert sliceway("shapes", "v5e-100") == Result(2, "", message)


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [(SlicewayError("[red]no\x1b[2J"), 1, "error: [red]no\\x1b[2J\n"), (KeyboardInterrupt(), 130, "")],
)
def test_failures_and_interrupts_have_their_exit_codes(monkeypatch, error, code, message):
    def fail():
        raise error

    monkeypatch.setattr("sliceway.cli.shapes.shapes", fail)
    assert sliceway("shapes") == Result(code, "", message)


def test_a_mistyped_command_is_answered_with_the_right_one():
    done = sliceway("shapse")
    assert (done.code, "Did you mean 'shapes'" in done.err) == (2, True)


def test_the_version_is_the_packages():
    assert sliceway("--version") == Result(0, f"sliceway {version('sliceway')}\n", "")


def test_the_shell_completes_a_commands_options(monkeypatch):
    monkeypatch.setenv("_SLICEWAY_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "sliceway shapes --j")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert sliceway().out.split() == ["--json"]


@pytest.mark.slow
@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_command_in_the_table_loads(command):
    done = sliceway(command, "--help")
    assert (done.code, f"Usage: sliceway {command}" in done.out) == (0, True)


@pytest.mark.slow
def test_help_lists_every_command_and_imports_none():
    command = [sys.executable, "-v", "-m", "sliceway", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)

    assert all(f"  {name} " in result.stdout for name in cli.COMMANDS)
    assert "import 'sliceway.cli.main'" in result.stderr
    assert [name for name in ("pydantic", "rich", "kubernetes") if f"import '{name}'" in result.stderr] == []
