"""What the daily commands do before, or without, reaching a cluster."""

import json
import socket
import subprocess
import sys

import pytest
import yaml

from tests.support.cluster import job
from tests.support.commands import sliceway

FLAGS = ("--name", "first", "--accelerator", "v5e-16", "--image", "example.com/train")


def test_flags_make_a_job_and_the_command_keeps_its_own_flags():
    more = ("--slices", 2, "-e", "A=b=c", "--set", "spec.checkpoint.dir=/saves", "-n", "team")
    done = sliceway(
        "submit", *FLAGS, *more, "--dry-run", "--", "python", "train.py", "--name", "x", "--", "-f"
    )
    container = {
        "name": "main",
        "image": "example.com/train",
        "command": ["python", "train.py", "--name", "x", "--", "-f"],
        "env": [{"name": "A", "value": "b=c"}],
    }
    made = yaml.safe_load(done.out)
    assert made["metadata"] == {"name": "first", "namespace": "team"}
    assert made["spec"] == {
        "accelerator": "v5e-16",
        "slices": 2,
        "checkpoint": {"dir": "/saves"},
        "template": {"spec": {"containers": [container]}},
    }
    assert "no API server has checked this" in done.err


def test_short_flags_take_an_equals_sign_as_in_kubectl_and_the_command_keeps_its_own():
    flags = ("-o=json", "-e=A=b", "--dry-run")
    made = sliceway("-n=team", "submit", *FLAGS, *flags, "--", "train", "-o=out").json
    [container] = made["spec"]["template"]["spec"]["containers"]
    assert made["metadata"]["namespace"] == "team"
    assert (container["env"], container["command"]) == ([{"name": "A", "value": "b"}], ["train", "-o=out"])


def test_file_comes_bare_by_flag_or_on_standard_input_and_flags_win(tmp_path):
    text = json.dumps(job("filed", "true", slices=3))
    (file := tmp_path / "job.json").write_text(text)
    for source in ([file], ["-f", file], ["-"], ["-f", "-"]):
        made = sliceway("submit", *source, "--slices", 5, "--dry-run", "-o", "json", input=text).json
        assert (made["metadata"]["name"], made["spec"]["slices"]) == ("filed", 5)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (job("a", "true", slice=2), "spec.slice: unknown key; did you mean slices?"),
        (job("a", "true", "v5e-17"), "the nearest: v5e-16"),
        (job("a", "true", within="row"), "unknown level 'row'"),
        (job("Bad_Name", "true"), "lower-case"),
        (job("a", "true", pod={"containers": [{"name": "main"}]}), "has no command"),
        (job("a", "true") | {"metadata": {}}, "has no name"),
        (job("a", "true") | {"spec": []}, "spec: must be a mapping"),
        (job("a", "true") | {"apiVersion": "v1"}, "apiVersion"),
        (["a"], "needs a MultisliceJob"),
    ],
)
def test_submit_refuses_what_the_controller_would(bad, words):
    done = sliceway("submit", "-", input=json.dumps(bad))
    assert done.code == 2
    assert done.err.startswith("error: standard input")
    assert words in done.err


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["submit"], "give a file, or the job itself"),
        (["submit", *FLAGS, "python", "train.py"], "put `--` before the command"),
        (["submit", *FLAGS, "--slices", "0", "--", "true"], "--slices: spec.slices: must"),
        (["submit", *FLAGS, "-e", "A", "--", "true"], "must be NAME=VALUE"),
        (["submit", "absent.yaml"], "absent.yaml: cannot be read"),
        (["submit", "-"], "standard input: is empty"),
        (["logs", "a", "--rank", "7-3"], "is not a rank"),
        (["logs", "a", "--rank", "0-999999999"], "at most 64 ranks"),
        (["jobs"], "no cluster is configured"),
        (["fleet", "--kubeconfig", "absent"], "kubeconfig absent does not exist"),
    ],
)
def test_bad_input_exits_2_and_names_the_mend(args, words):
    done = sliceway(*args)
    assert (done.code, done.out) == (2, "")
    assert words in done.err


def test_unreachable_cluster_exits_1_and_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = f"https://127.0.0.1:{taken.getsockname()[1]}"
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
    }
    (kubeconfig := tmp_path / "config").write_text(json.dumps(config))
    done = sliceway("--kubeconfig", kubeconfig, "explain", "a")
    assert done.code == 1
    assert f"cannot reach the API server at {server}" in done.err


def test_help_loads_none_of_the_heavy_libraries():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sliceway", "submit", "--help"],
        capture_output=True,
        text=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--dry-run" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"aiohttp", "sliceway.api.job", "kubernetes", "yaml", "asyncio"}
