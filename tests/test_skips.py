"""Which skips fail a CI run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

CONFTEST = Path(__file__).with_name("conftest.py")
TESTS = """
import sys, pytest
sys.modules["libtpu"] = None  # Hides an installed libtpu from find_spec.

@pytest.mark.libtpu
def test_libtpu(): pass

@pytest.mark.skip(reason="the package registry refused libtpu")
def test_other(): pass
"""


@pytest.mark.parametrize(
    ("flags", "failed"),
    [
        ([], set()),
        (["--no-skips"], {"test_libtpu", "test_other"}),
        (["--no-skips", "--libtpu-refused"], {"test_other"}),
    ],
)
def test_only_the_tests_of_a_refused_libtpu_may_skip(tmp_path, flags, failed):
    (tmp_path / "conftest.py").write_text(CONFTEST.read_text())
    (tmp_path / "test_some.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-rE", *flags]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert set(re.findall(r"^ERROR test_some.py::(\w+)", done.stdout, re.MULTILINE)) == failed
    assert done.returncode == (1 if failed else 0), done.stdout + done.stderr
