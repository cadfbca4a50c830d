"""What job a submission becomes."""

import json
import re
import subprocess

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sliceway.api.errors import InputError
from sliceway.api.job import check_job_name
from sliceway.gateway.records import job_name
from sliceway.gateway.submission import load_template, manifest, read_request
from sliceway.worker.agent.expansion import expand

POD = {
    "spec": {"containers": [{"name": "main", "image": "ray", "args": ["x"]}], "volumes": [{"name": "data"}]}
}
TEMPLATE = {
    "metadata": {"labels": {"team": "a"}},
    "spec": {
        "queue": "research",
        "checkpoint": {"dir": "/saves/", "format": "DCP"},
        "compile": {"cacheDir": "/cache"},
        "ray": {"runtimeEnv": {"env_vars": {"A": "1", "B": "1"}, "pip": ["x"]}},
        "template": POD,
    },
}


def job(metadata=(), template=TEMPLATE, **fields):
    body = {
        "entrypoint": "true",
        "submission_id": "one",
        "metadata": {"accelerator": "v5e-16", **dict(metadata)},
    }
    return manifest(template, "team-a", read_request(json.dumps(body | fields).encode()), None)


def test_metadata_wins_over_the_template_in_any_spelling():
    chosen = {"slices": "2", "queue": "q", "priority_class": "high", "image": "mine", "time-limit": "2h"}
    spec = job(chosen | {"checkpointDir": "/mine", "max_restarts": "0", "owner": "me"})["spec"]

    assert [spec[key] for key in ("slices", "queue", "priorityClassName", "timeLimit")] == [
        2,
        "q",
        "high",
        "2h",
    ]
    assert spec["checkpoint"] == {"dir": "/mine", "format": "DCP"}
    assert spec["recovery"]["maxRestarts"] == 0
    assert spec["template"]["spec"]["containers"][0]["image"] == "mine"


def test_the_template_gives_the_rest_and_each_job_its_own_checkpoint_folder():
    made = job(runtime_env={"env_vars": {"B": "2"}})

    assert made["metadata"]["labels"] == {"team": "a"}
    assert made["spec"]["queue"] == "research"
    assert made["spec"]["checkpoint"]["dir"] == "/saves/team-a/one"
    assert made["spec"]["ray"] == {"runtimeEnv": {"env_vars": {"A": "1", "B": "2"}, "pip": ["x"]}}
    assert made["spec"]["template"]["spec"]["volumes"] == [{"name": "data"}]
    assert TEMPLATE["spec"]["checkpoint"]["dir"] == "/saves/"


def test_a_job_compiles_only_if_it_has_a_compile_command():
    assert "compile" not in job()["spec"]
    compile_spec = job({"compile": "python aot.py"})["spec"]["compile"]
    assert (compile_spec["command"][-1], compile_spec["cacheDir"]) == ("python aot.py", "/cache")


def test_the_shell_gets_the_entrypoint_as_it_was_written():
    container = job(entrypoint="echo '$$ $(HOME)' $(echo hi)")["spec"]["template"]["spec"]["containers"][0]
    command = [expand(word, {"HOME": "/wrong"}) for word in container["command"] + container.get("args", [])]

    assert subprocess.check_output(command, text=True) == "$$ $(HOME) hi\n"


@settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.text(min_size=1))
def test_any_id_gives_a_legal_name_of_its_own(submission_id):
    check_job_name(job_name(submission_id))
    assert job_name(submission_id) != job_name(submission_id + "_")


@pytest.mark.parametrize(
    ("metadata", "fields", "complaint"),
    [
        ({"accelerator": "v5e-17"}, {}, "the nearest: v5e-16"),
        ({"slices": "two"}, {}, "slices: must be a whole number"),
        ({"timeLimit": "3600"}, {}, "timeLimit"),
        ({"slices": 2}, {}, "Expected `str`, got `int`"),
        ({}, {"submission_id": "a/b"}, "the submission id 'a/b' must be"),
        ({}, {"entrypoint": " "}, "must be a shell command"),
        ({}, {"runtime_env": {"env_vars": ["A"]}}, "env_vars: must be a mapping"),
        ({}, {"entrypoint_label_selector": {"a": "b"}}, "always runs on rank 0"),
    ],
)
def test_a_bad_submission_is_told_why(metadata, fields, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        job(metadata, **fields)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ([], ": must be a MultisliceJob with at least spec.template.spec.containers"),
        ({"spec": {"template": POD, "slice": 2}}, ", line 2: spec.slice: unknown key; did you mean slices?"),
        ({"spec": {"template": POD}, "kid": "x"}, ", line 1: kid: unknown key; did you mean kind?"),
        ({"spec": {"template": POD, "checkpoint": "/x"}}, ": checkpoint: must be a mapping"),
        ({"spec": {"template": POD, "agent": "Disabled"}}, ", line 1: spec: ray needs agent: Enabled"),
    ],
)
def test_a_bad_template_is_refused_with_its_file_and_field(tmp_path, content, complaint):
    (file := tmp_path / "template.yaml").write_text(yaml.safe_dump(content))
    with pytest.raises(InputError, match=re.escape(f"template.yaml{complaint}")):
        load_template(file)


def test_a_template_is_read_as_kubectl_reads_it(tmp_path):
    (file := tmp_path / "template.yaml").write_text(
        "spec: {template: {spec: {containers: [{name: main}], hostNetwork: yes,\n"
        "  volumes: [{name: key, secret: {secretName: key, defaultMode: 0400}}]}}}"
    )
    pod = load_template(file)["spec"]["template"]["spec"]

    assert (pod["hostNetwork"], pod["volumes"][0]["secret"]["defaultMode"]) == (True, 0o400)


def test_a_templates_memory_checkpoints_are_kept_without_a_folder():
    checkpoint = {"memory": {"size": "1Gi"}, "interval": "5m"}
    template = {"spec": {"checkpoint": checkpoint, "template": POD}}

    alone = job(template=template)["spec"]["checkpoint"]
    both = job({"checkpointDir": "/mine"}, template)["spec"]["checkpoint"]
    assert (alone["memory"]["size"], "dir" in alone, "interval" in alone) == ("1Gi", False, False)
    assert (both["memory"]["size"], both["dir"], both["interval"]) == ("1Gi", "/mine", "5m")


@pytest.mark.parametrize("depth", [40, 300, 900, 20_000])
def test_a_deep_runtime_environment_is_refused_with_the_cause(depth):
    body = json.dumps({"entrypoint": "true", "metadata": {"accelerator": "v5e-4"}, "runtime_env": {"x": "@"}})
    body = body.replace('"@"', "[" * depth + "]" * depth)

    with pytest.raises(InputError, match=r"spec\.ray\.runtimeEnv: is nested more than 32 levels"):
        manifest(TEMPLATE, "team-a", read_request(body.encode()), None)
