import pytest

from sliceway.api.errors import InputError
from sliceway.api.job import MultisliceJobSpec, SchedulingSpec, check_job_name
from sliceway.api.queue import QueueSpec
from sliceway.api.status import MultisliceJobStatus
from sliceway.api.validation import validate, validate_leniently

MINIMAL = {"accelerator": "v5e-16", "template": {"spec": {"containers": [{"name": "main"}]}}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"slice": 2}, "spec.slice: unknown key; did you mean slices?"),
        ({"MINSLICES": 2}, "spec.MINSLICES: unknown key; did you mean minSlices?"),
        ({"compile": {"timeout": "1h"}}, "spec.compile.command: is required, unless cacheDir is set"),
        ({"compile": {"comand": ["x"]}}, "spec.compile.comand: unknown key; did you mean command?"),
        (
            {"recovery": {"rules": [{"action": "Fail", "onExitCodes": {"value": [1]}}]}},
            "spec.recovery.rules[0].onExitCodes.value: unknown key; did you mean values?",
        ),
        ({"progress": {"\x1b[2J": 1}}, r"spec.progress.'\x1b[2J': unknown key; the keys here are logPattern"),
        ({"slices": 0}, "spec.slices: must be greater than or equal to 1, not 0"),
        ({"slices": 10**9}, "spec.slices: must be less than or equal to 100000, not 1000000000"),
        ({"slices": "many"}, "spec.slices: must be a whole number, not 'many'"),
        ({"minSlices": 2}, "spec: minSlices (2) must not exceed slices (1)"),
        ({"framework": "jax"}, "spec.framework: must be 'JAX', 'PyTorch' or 'None', not 'jax'"),
        ({"ray": {}, "agent": "Disabled"}, "spec: ray needs agent: Enabled"),
        ({"timeLimit": 3600}, "spec.timeLimit: '3600' is not a duration; write a number and a unit"),
        ({"timeLimit": "0s"}, "spec.timeLimit: must be longer than zero"),
        ({"checkpoint": {}}, "spec.checkpoint.dir: is required"),
        ({"checkpoint": {"dir": "/c", "interval": "often"}}, "30d; or write auto"),
        ({"checkpoint": {"dir": "/c", "committed": "done"}}, "committed: must contain {step}"),
        ({"progress": {"logPattern": "step ("}}, "logPattern: is not a regular expression"),
        ({"progress": {"logPattern": r"step \d+"}}, "logPattern: needs exactly one group"),
        ({"template": {"spec": {"containers": []}}}, "spec.template: needs spec.containers"),
        ({"progress": {"logPattern": "(x)" + r"[\0-\uffff]" * 9}}, "more than 8 character ranges"),
        ({"checkpoint": {"memory": {}}}, "spec.checkpoint.memory.size: is required"),
        ({"checkpoint": {"memory": {"size": "20"}}}, "size: must be a size from 1Mi to 1Pi"),
        ({"checkpoint": {"memory": {"size": "1Gi", "steps": 1, "interval": "1s"}}}, "not both"),
        ({"checkpoint": {"memory": {"size": "1Gi"}, "interval": "1s"}}, "dir: is required with interval"),
        ({"checkpoint": {"memory": {"size": "1Gi"}}, "agent": "Disabled"}, "memory needs agent: Enabled"),
        ({"recovery": {"standby": True}, "agent": "Disabled"}, "standby needs agent: Enabled"),
        ({"recovery": 3}, "spec.recovery: must be a mapping of keys to values, not 3"),
    ],
)
def test_a_wrong_spec_gets_one_message_with_the_field_and_the_mend(change, message):
    with pytest.raises(InputError) as refusal:
        validate(MultisliceJobSpec, MINIMAL | change, "spec")
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_a_scenario_may_leave_out_or_keep_what_only_a_real_run_needs():
    bare = {"accelerator": "v5e-16", "compile": {}, "checkpoint": {"interval": "auto"}}
    full = MINIMAL | {"compile": {"command": ["train"]}, "checkpoint": {"dir": "/c"}}

    assert validate(SchedulingSpec, bare).checkpoint.interval == "auto"
    assert validate(SchedulingSpec, full).to_json() == validate(MultisliceJobSpec, full).to_json()
    with pytest.raises(InputError, match="is required"):
        validate(MultisliceJobSpec, bare)


def test_a_status_from_a_newer_controller_can_be_read():
    status = validate(MultisliceJobStatus, {"phase": "Migrating", "countedRestarts": 2, "novelty": 1})
    assert (status.phase, status.counted_restarts, status.step) == ("Migrating", 2, None)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"quota": {"v5e": 8}, "limit": {"v5e": 4}}, "exceeds its limit"),
        ({"quota": {"v5e": -1}}, "quota.v5e: must be greater"),
        ({"weight": float("nan")}, "weight: must be a finite number"),
    ],
)
def test_a_queue_that_makes_no_sense_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        validate(QueueSpec, spec)


@pytest.mark.parametrize("name", ["a" * 41, "7b", "llama.v2", "Llama", "llama-", "llama\n", ""])
def test_a_name_that_cannot_name_pods_and_services_is_refused(name):
    with pytest.raises(InputError, match="at most 40"):
        check_job_name(name)


def test_lenient_validation_keeps_the_good_fields_and_names_each_bad_one():
    data = {"phase": "Running", "step": "many", "attempts": [{}, {}]}
    status, problems = validate_leniently(MultisliceJobStatus, data, "status")
    assert status == MultisliceJobStatus(phase="Running")
    assert list(problems) == ["step", "attempts"]
    assert problems["attempts"] == "status.attempts[0].number: is required"
