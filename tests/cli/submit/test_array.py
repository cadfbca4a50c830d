"""`submit --array`, with no cluster."""

import pytest

from tests.support.commands import sliceway

FLAGS = ("--accelerator", "v5e-4", "--image", "x", "--dry-run", "-o", "json")


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.chdir(tmp_path)


def submit(*flags):
    return sliceway("submit", *FLAGS, *flags, "--", "true")


def test_each_member_has_its_index_the_label_and_a_checkpoint_folder_of_its_own():
    flags = ("--name", "lr", "--array", "7, 0-4:2", "--set", "spec.checkpoint.dir=gs://b/runs/", "-e", "A=b")
    members = submit(*flags, "--framework", "PyTorch").json["items"]

    assert [each["metadata"]["name"] for each in members] == ["lr-0", "lr-2", "lr-4", "lr-7"]
    last = members[-1]
    assert last["metadata"]["labels"] == {"sliceway.dev/array": "lr"}
    assert (last["spec"]["checkpoint"], last["spec"]["framework"]) == ({"dir": "gs://b/runs/lr-7"}, "PyTorch")
    assert last["spec"]["template"]["spec"]["containers"][0]["env"] == [
        {"name": "SLICEWAY_ARRAY_INDEX", "value": "7"},
        {"name": "A", "value": "b"},
    ]


def test_an_array_with_no_name_is_given_one():
    first, second = (each["metadata"] for each in submit("--array", "0-1").json["items"])
    array = first["labels"]["sliceway.dev/array"]
    assert (first["name"], second["name"]) == (f"{array}-0", f"{array}-1")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--array", ""], "is not an index"),
        (["--array", "9-1"], "is not an index"),
        (["--array", "0-9:0"], "is not an index"),
        (["--array", "0-9%2"], "is not an index"),
        (["--array", "0-999999999"], "at most 1000 jobs"),
        (["--array", "0-10", "--name", "a" * 38], "give a shorter --name"),
        (["--framework", "torch"], "--framework"),
        (["--estimate"], "neither --dry-run"),
    ],
)
def test_a_wrong_flag_is_named(flags, words):
    done = submit(*flags)
    assert (done.code, words in done.err) == (2, True), done.err


@pytest.mark.parametrize("words", [[], ["a", "-l", "b=c"], ["-l", " "]])
def test_a_change_needs_either_names_or_a_selector(words):
    done = sliceway("cancel", *words)
    assert (done.code, "--selector" in done.err) == (2, True)
