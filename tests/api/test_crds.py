"""What a real API server does with the CRDs, with no controller behind it."""

import json

import pytest

from sliceway.api.job import MUTABLE_FIELDS, REVISION_FIELDS, MultisliceJobSpec
from sliceway.api.queue import QueueSpec
from sliceway.api.status import MultisliceJobStatus

pytestmark = pytest.mark.slow

FLEET = ""
CLUSTER_OPTIONS = {"hollow": True, "controller": False}

TEMPLATE = {
    "metadata": {"labels": {"team": "a"}},
    "spec": {"hostNetwork": True, "containers": [{"name": "main", "image": "a", "command": ["train"]}]},
}
MINIMAL = {"accelerator": "v5e-16", "template": TEMPLATE}
FULL = MINIMAL | {
    "slices": 4,
    "minSlices": 2,
    "spareSlices": 1,
    "within": "block",
    "after": ["prepare"],
    "queue": "research",
    "priorityClassName": "high",
    "timeLimit": "1 Day 12h",
    "suspend": False,
    "cancel": False,
    "ttlSecondsAfterFinished": 60,
    "framework": "None",
    "ray": {"runtimeEnv": {"env_vars": {"A": "1"}}},
    "agent": "Enabled",
    "compile": {
        "command": ["train"],
        "cacheDir": "/cache",
        "resources": {"requests": {"cpu": 4, "memory": "1Gi"}},
        "nodeSelector": {"pool": "cpu"},
        "timeout": "1.5h",
        "onFailure": "Continue",
    },
    "checkpoint": {"dir": "gs://b/c", "format": "DCP", "committed": "{step}/done", "interval": "auto"},
    "progress": {"logPattern": r"step (\d+)"},
    "logs": {"dir": "/logs", "maxSize": "1Gi"},
    "recovery": {
        "maxRestarts": 0,
        "startTimeout": "90 min",
        "hangTimeout": "500ms",
        "rules": [{"action": "Fail", "onExitCodes": {"operator": "NotIn", "values": [42]}}],
    },
}


class Kubectl:
    def __init__(self, cluster):
        self._cluster = cluster

    def __call__(self, *args, given=None):
        return self._cluster.kubectl(*args, input=given, check=False)

    def create(self, name, spec, *flags, kind="MultisliceJob"):
        resource = {"apiVersion": "sliceway.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        return self("create", "-f", "-", "-o", "json", *flags, given=json.dumps(resource))

    def patch(self, name, patch, *flags):
        return self("patch", "msj", name, "--type=merge", "-o", "json", "-p", json.dumps(patch), *flags)


def accepted(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refused(result):
    assert result.returncode != 0, "the API server accepted it"
    return result.stderr


@pytest.fixture(scope="module")
def kubectl(module_cluster):
    kubectl = Kubectl(module_cluster)
    accepted(kubectl.create("minimal", MINIMAL))
    accepted(kubectl.create("full", FULL))
    return kubectl


def test_every_field_is_stored_as_it_was_written(kubectl):
    assert set(FULL) == {field.alias for field in MultisliceJobSpec.model_fields.values()}
    assert accepted(kubectl("get", "msj", "full", "-o", "json"))["spec"] == FULL
    assert MultisliceJobSpec.model_validate(FULL).to_json() == FULL


def test_the_api_server_fills_in_the_same_defaults_as_the_model(kubectl):
    spec = MINIMAL | {"compile": {"command": ["train"]}, "checkpoint": {"dir": "/c"}}
    expected = MultisliceJobSpec.model_validate(spec).to_json()
    del expected["recovery"]["rules"]

    assert accepted(kubectl.create("a" * 40, spec, "--dry-run=server"))["spec"] == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"slices": 0}, "spec.slices in body should be greater than or equal to 1"),
        ({"slices": 10**9}, "spec.slices in body should be less than or equal to 100000"),
        ({"minSlices": 2}, "must not exceed slices"),
        ({"slice": 2}, 'unknown field "spec.slice"'),
        ({"timeLimit": "soon"}, "such as 90s, 1h30m or 30d"),
        ({"timeLimit": "0s"}, "longer than zero"),
        ({"ray": {}, "agent": "Disabled"}, "ray needs agent: Enabled"),
        ({"compile": {}}, "spec.compile.command: Required"),
        ({"checkpoint": {"dir": "/c", "committed": "done"}}, "must contain {step}"),
        ({"checkpoint": {"dir": "/c", "interval": "often"}}, "must be auto or a duration"),
        ({"recovery": {"rules": [{"action": "Fail", "onExitCodes": {"values": [256]}}]}}, "equal to 255"),
        ({"checkpoint": {}}, "is required, unless memory is set"),
        ({"checkpoint": {"memory": {"size": "20"}}}, "must be a size from 1Mi to 1Pi"),
        ({"checkpoint": {"memory": {"size": "2Pi"}}}, "must be a size from 1Mi to 1Pi"),
        ({"checkpoint": {"memory": {"size": "1Gi", "steps": 1, "interval": "1s"}}}, "not both"),
        ({"checkpoint": {"memory": {"size": "1Gi"}}, "agent": "Disabled"}, "memory needs agent: Enabled"),
        ({"recovery": {"standby": True}, "agent": "Disabled"}, "standby needs agent: Enabled"),
        ({"template": TEMPLATE["spec"]}, "spec.template.spec: Required"),
    ],
)
def test_a_plainly_wrong_job_is_refused(kubectl, change, message):
    assert message in refused(kubectl.create("wrong", MINIMAL | change))


def test_memory_checkpoints_need_no_folder(kubectl):
    spec = MINIMAL | {"checkpoint": {"memory": {"size": "1.5Gi", "steps": 1}}, "recovery": {"standby": True}}
    stored = accepted(kubectl.create("memory", spec, "--dry-run=server"))["spec"]
    assert stored == MultisliceJobSpec.model_validate(spec).to_json() | {"recovery": stored["recovery"]}
    assert stored["recovery"]["standby"] is True


@pytest.mark.parametrize("name", ["a" * 41, "llama.v2"])
def test_a_name_that_cannot_name_pods_is_refused(kubectl, name):
    assert "at most 40 lower-case letters" in refused(kubectl.create(name, MINIMAL))


def fields_refused(result):
    lines = [line for line in refused(result).splitlines() if "cannot be changed" in line]
    return {field for field in FULL if any(f"spec.{field}:" in line for line in lines)}


def test_fixed_fields_cannot_be_changed(kubectl):
    change = {
        "accelerator": "v5e-32",
        "slices": 5,
        "minSlices": 1,
        "spareSlices": 0,
        "within": "zone",
        "after": ["other"],
        "framework": "JAX",
        "ray": {"runtimeEnv": {"env_vars": {"A": "2"}}},
        "agent": "Disabled",
        "compile": {"resources": {"requests": {"cpu": 8}}},
        "checkpoint": {"interval": "5m"},
        "progress": {"logPattern": "(.)"},
        "logs": {"dir": "/other"},
        "template": {"spec": {"hostNetwork": False}},
    }
    assert fields_refused(kubectl.patch("full", {"spec": change})) == set(FULL) - {
        *MUTABLE_FIELDS,
        *REVISION_FIELDS,
    }


def test_optional_fixed_fields_cannot_be_added_or_removed(kubectl):
    optional = {"within", "after", "ray", "compile", "checkpoint", "progress"}
    added = {field: FULL[field] for field in optional}

    assert fields_refused(kubectl.patch("minimal", {"spec": added})) == optional
    assert fields_refused(kubectl.patch("full", {"spec": dict.fromkeys(optional)})) == optional


def test_the_template_and_the_sizes_can_change_but_must_stay_consistent(kubectl):
    change = {"slices": 9, "minSlices": 7, "spareSlices": 2, "template": {"spec": {"hostPID": True}}}

    spec = accepted(kubectl.patch("full", {"spec": change}, "--dry-run=server"))["spec"]

    assert (spec["slices"], spec["minSlices"], spec["spareSlices"]) == (9, 7, 2)
    assert spec["template"]["spec"]["hostPID"]
    assert "must not exceed slices" in refused(kubectl.patch("full", {"spec": change | {"slices": 6}}))


def test_the_compile_command_can_change_but_not_go(kubectl):
    def patch(command):
        return kubectl.patch("full", {"spec": {"compile": {"command": command}}}, "--dry-run=server")

    assert accepted(patch(["train", "--wider"]))["spec"]["compile"]["command"] == ["train", "--wider"]
    assert fields_refused(patch(None)) == {"compile"}


def test_the_other_fields_can_be_added_changed_and_removed(kubectl):
    change = {field: FULL[field] for field in MUTABLE_FIELDS} | {"suspend": True, "cancel": True}

    changed = accepted(kubectl.patch("minimal", {"spec": change}, "--dry-run=server"))
    cleared = accepted(kubectl.patch("full", {"spec": dict.fromkeys(MUTABLE_FIELDS)}, "--dry-run=server"))

    assert {field: changed["spec"][field] for field in change} == change
    assert cleared["spec"]["queue"] == "default"


def test_cancelling_is_final(kubectl):
    accepted(kubectl.create("cancelled", MINIMAL | {"cancel": True}))
    for value in (False, None):
        assert "cannot be brought back" in refused(kubectl.patch("cancelled", {"spec": {"cancel": value}}))


def test_a_status_is_kept_whole_shown_in_columns_and_can_be_waited_on(kubectl):
    time = "2026-01-31T12:00:00Z"
    status = MultisliceJobStatus.model_validate(
        {
            "phase": "Running",
            "message": "training",
            "step": 2**40,
            "restarts": 1,
            "goodput": "0.97",
            "seconds": {"productive": 97},
            "startedAt": time,
            "firstFailure": {"rank": 3, "exitCode": 137, "output": "Killed"},
            "attempts": [{"number": 1, "endedAt": time, "lostSeconds": 3}],
            "conditions": [{"type": "Running", "status": "True", "lastTransitionTime": time}],
            "placement": "opaque",
        }
    ).to_json()

    assert accepted(kubectl.patch("full", {"status": status}, "--subresource=status"))["status"] == status
    header, row = (line.split() for line in kubectl("get", "msj", "full", "-o", "wide").stdout.splitlines())
    shown = dict(zip(header, row, strict=True))
    del shown["AGE"]
    assert shown == {
        "NAME": "full",
        "PHASE": "Running",
        "ACCELERATOR": "v5e-16",
        "SLICES": "4",
        "QUEUE": "research",
        "STEP": str(2**40),
        "RESTARTS": "1",
        "GOODPUT": "0.97",
        "MESSAGE": "training",
    }
    assert kubectl("wait", "msj/full", "--for=condition=Running", "--timeout=30s").returncode == 0


def test_kubectl_explains_a_field(kubectl):
    text = " ".join(kubectl("explain", "msj.spec.recovery.maxRestarts").stdout.split())
    assert "Restarts allowed for the job's own failures" in text


def test_a_queue_is_stored_with_its_defaults_and_shows_its_quota(kubectl):
    spec = {"quota": {"v5e": 1024}, "limit": {"v5e": 4096, "h100": 0}}

    stored = accepted(kubectl.create("research", spec, kind="Queue"))

    assert stored["spec"] == QueueSpec.model_validate(spec).to_json()
    assert "namespace" not in stored["metadata"]
    assert '{"v5e":1024}' in kubectl("get", "queues").stdout


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"quota": {"v5e": 8}, "limit": {"v5e": 4}}, "must not exceed the limit"),
        ({"weight": -0.5}, "greater than or equal to 0"),
    ],
)
def test_a_plainly_wrong_queue_is_refused(kubectl, spec, message):
    assert message in refused(kubectl.create("wrong", spec, kind="Queue"))
