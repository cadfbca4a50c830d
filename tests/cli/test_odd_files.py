"""Files and flags that would exhaust a careless reader get a short error that names the cause."""

import json

import pytest

from sliceway.inputs.document import parse_one
from tests.support.cluster import job
from tests.support.commands import sliceway

VALID = json.dumps(job("odd", "true", pod={"x": "@"}))
DOUBLING = "".join(f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}]\n" for level in range(25))

REFUSED = {
    "deep list": (VALID.replace('"@"', "[" * 500 + "]" * 500), "nested deeper than the limit"),
    # A recent libyaml refuses this one first, for its "nesting depth".
    "very deep list": (VALID.replace('"@"', "[" * 100_000 + "]" * 100_000), " nest"),
    "deep mapping": (VALID.replace('"@"', '{"a":' * 2000 + "1" + "}" * 2000), "nested deeper than the limit"),
    "deep block": ("- " * 100_000 + "x", "nested deeper than the limit"),
    "deep by aliases": (
        "a0: &a0 x\n" + "".join(f"a{level + 1}: &a{level + 1} [*a{level}]\n" for level in range(2000)),
        "nested deeper than the limit",
    ),
    "alias of itself": ("a: &a [*a]", "has no complete anchor"),
    "many values by aliases": ("a0: &a0 x\n" + DOUBLING, "500,000 values"),
    "much text by aliases": (f"a0: &a0 {'x' * 1_000_000}\n" + DOUBLING, "32,000,000 characters"),
    "long keys by aliases": (f"a0: &a0\n  ? {'x' * 1_000_000}\n  : 1\n" + DOUBLING, "32,000,000 characters"),
    "huge file": ("#" * 5_000_000, "larger than the limit of 4 MB"),
    "python tag": ("a: !!python/object/apply:os.getcwd []", "is not supported"),
}


@pytest.mark.parametrize("command", [["submit", "--dry-run"], ["convert"]], ids=["submit", "convert"])
@pytest.mark.parametrize("name", REFUSED)
def test_a_file_beyond_the_limits_is_refused(name, command):
    text, cause = REFUSED[name]
    done = sliceway(*command, "-", input=text)

    assert (done.code, done.out) == (2, "")
    assert cause in done.err
    assert len(done.err) < 300


def test_a_job_too_large_for_the_controller_is_not_submitted():
    done = sliceway("submit", "--dry-run", "-", input=VALID.replace("@", "x" * 600_000))

    assert (done.code, "the limit is 524,288" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "spec.template" + ".a" * 29 + "=" + "[" * 30 + "]" * 30], "nested more than 32 levels"),
        (["--set", "spec.slices=" + "9" * 5000], "spec.slices"),
        (["--set", "spec.queue=\udcff"], "is not YAML"),
        (["-e", "NAME=\udcff"], "is not UTF-8 text"),
    ],
    ids=["deep", "long number", "bytes in a field", "bytes in a variable"],
)
def test_a_flag_beyond_the_limits_is_refused(flags, cause):
    done = sliceway("submit", "--dry-run", "-", *flags, input=VALID)

    assert (done.code, cause in done.err) == (2, True)


def test_of_merged_mappings_the_first_wins_and_the_mappings_own_keys_win_over_all():
    merged = parse_one("{<<: [{a: 1, b: 1}, {b: 2, c: 2}], a: 0}", "file").data

    assert merged == {"a": 0, "b": 1, "c": 2}


def test_an_error_in_a_list_names_its_own_items_line():
    text = "kind: List\nitems:\n" + "- {kind: ConfigMap}\n" * 5000 + "- {name: x}\n"

    assert "line 5003: needs a MultisliceJob" in sliceway("convert", "-", input=text).err
