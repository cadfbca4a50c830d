"""PyTorchJobs and Indexed Jobs become MultisliceJobs, and nothing is lost without a word."""

import json

import pytest
import yaml

from tests.convert.test_convert import SAMPLES, rules, tpu, variables
from tests.support.commands import sliceway


def sample(name):
    """With a copy of its own for each use of an anchor."""
    return json.loads(json.dumps(yaml.safe_load((SAMPLES / name).read_text())))


def convert(data, command="convert", *flags):
    return sliceway(command, "-", "-o", "json", *flags, input=json.dumps(data))


def container(job, role):
    return job["spec"]["pytorchReplicaSpecs"][role]["template"]["spec"]["containers"][0]


def reading(label):
    return {"name": "READ", "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}}}


@pytest.fixture
def torch():
    return sample("pytorchjob.yaml")


@pytest.fixture
def indexed():
    return sample("indexed-job.yaml")


def test_master_and_workers_become_one_gang(torch):
    torch["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = 3
    done = convert(torch)
    spec = done.json["spec"]

    assert (spec["accelerator"], spec["slices"], spec["framework"]) == ("h100-8", 4, "PyTorch")
    assert (spec["timeLimit"], spec["recovery"], done.err) == ("2h", {"maxRestarts": 2}, "")
    assert variables(spec) == {"STORE": "$(SLICEWAY_RANK0_ADDRESS):1234", "PYTHONUNBUFFERED": "1"}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("tcp://finetune-master-0.default:1", "tcp://$(SLICEWAY_RANK0_ADDRESS):1"),
        ("finetune-master-0.default.svc.cluster.local", "$(SLICEWAY_RANK0_ADDRESS)"),
        ("/logs/finetune-master-0", "/logs/finetune-master-0"),
        ("pre-finetune-master-0", "pre-finetune-master-0"),
    ],
)
def test_only_the_masters_host_name_becomes_rank_0s_address(torch, written, expected):
    for role in ("Master", "Worker"):
        container(torch, role)["env"][0]["value"] = written
    assert variables(convert(torch).json["spec"])["STORE"] == expected


def test_variables_that_the_operator_overrode_do_not_override_sliceways(torch):
    torch["spec"]["nprocPerNode"] = 4
    for role in ("Master", "Worker"):
        own = [{"name": name, "value": "0"} for name in ("RANK", "MASTER_ADDR", "PET_NPROC_PER_NODE")]
        container(torch, role)["env"] = [*own, reading("training.kubeflow.org/replica-index")]
    done = convert(torch)

    assert variables(done.json["spec"]) == {
        "READ": "$(SLICEWAY_RANK)",
        "PYTHONUNBUFFERED": "1",
        "PET_NPROC_PER_NODE": "4",
        "WORLD_SIZE": "8",
    }
    assert "the workers count from 1" in done.err


def test_an_elastic_job_may_shrink_and_is_told_what_it_loses(torch):
    specs = torch["spec"]["pytorchReplicaSpecs"]
    torch["spec"]["pytorchReplicaSpecs"] = {"worker": specs["Worker"] | {"replicas": 4}}
    container(torch, "worker")["env"] = [{"name": "PEERS", "value": "finetune-worker-0,finetune-worker-1"}]
    policy = {"minReplicas": 2, "maxReplicas": 6, "maxRestarts": 9, "metrics": [{"type": "Resource"}]}
    torch["spec"]["elasticPolicy"] = policy
    done = convert(torch)
    spec = done.json["spec"]

    assert (spec["slices"], spec["minSlices"], spec["recovery"]) == (4, 2, {"maxRestarts": 9})
    assert variables(spec)["PEERS"] == "$(SLICEWAY_RANK0_ADDRESS),finetune-worker-1"
    for words in (
        "maxReplicas (6)",
        "elasticPolicy.metrics",
        "PET_RDZV",
        "finetune-worker-1 will not resolve",
    ):
        assert words in done.err


@pytest.mark.parametrize(
    ("policy", "backoff", "most", "expected"),
    [("Never", 5, 0, []), (None, None, 3, []), ("ExitCode", 5, 5, [("Fail", "In", list(range(1, 128)))])],
)
def test_the_restart_policy_becomes_recovery(torch, policy, backoff, most, expected):
    torch["spec"]["runPolicy"]["backoffLimit"] = backoff
    for each in torch["spec"]["pytorchReplicaSpecs"].values():
        each["restartPolicy"] = policy
    done = convert(torch)
    assert (done.json["spec"]["recovery"]["maxRestarts"], rules(done.json["spec"])) == (most, expected)
    assert ("retried for ever" in done.err) == (backoff is None)


@pytest.mark.parametrize(
    ("change", "slices", "words", "submit_code"),
    [
        ({"ports": [{"containerPort": 6006}]}, 2, "differed in spec.containers['pytorch'].ports", 0),
        ({"command": ["serve"]}, 2, "['pytorch'].command; the command can branch on RANK", 2),
        ({"resources": {}}, 1, "Master will not run", 2),
    ],
)
def test_a_master_that_differs_is_reported_and_refused_if_its_program_is_lost(
    torch, change, slices, words, submit_code
):
    container(torch, "Master").update(change)
    done = convert(torch)
    assert (done.json["spec"]["slices"], words in done.err) == (slices, True)
    assert convert(torch, "submit", "--dry-run").code == submit_code


def test_without_chips_the_container_called_pytorch_is_the_worker(torch):
    del torch["spec"]["pytorchReplicaSpecs"]["Master"], container(torch, "Worker")["resources"]
    pod = torch["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]
    pod["containers"].insert(0, {"name": "proxy", "image": "proxy"})
    spec = convert(torch).json["spec"]
    assert [each["name"] for each in spec["template"]["spec"]["containers"]] == ["pytorch", "proxy"]
    assert (spec["accelerator"], "agent" in spec) == ("cpu-1", False)


def test_the_run_policy_is_carried_or_named(torch):
    scheduling = {"priorityClass": "high", "queue": "volcano", "minAvailable": 1}
    torch["spec"]["runPolicy"] = {
        "suspend": True,
        "ttlSecondsAfterFinished": 0,
        "schedulingPolicy": scheduling,
    }
    done = convert(torch)
    spec = done.json["spec"]
    assert (spec["suspend"], spec["ttlSecondsAfterFinished"], spec["priorityClassName"]) == (True, 0, "high")
    assert "schedulingPolicy.queue is not carried" in done.err
    assert "minAvailable (1) is not carried" in done.err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda specs: specs.update(Launcher=specs["Master"]), "Launcher: a PyTorchJob has one Master"),
        (lambda specs: specs.clear(), "spec.pytorchReplicaSpecs: must have at least 1"),
        (lambda specs: [each.update(replicas=0) for each in specs.values()], "it has no pods"),
        (lambda specs: specs["Worker"].pop("template"), "Worker.template: is required"),
    ],
)
def test_a_bad_pytorchjob_is_refused_with_the_cause(torch, change, words):
    change(torch["spec"]["pytorchReplicaSpecs"])
    done = convert(torch)
    assert (done.code, words in done.err) == (2, True), done.err


def test_an_indexed_job_keeps_its_indexes_its_deadline_and_its_first_pods_address(indexed):
    spec = convert(indexed).json["spec"]

    assert (spec["accelerator"], spec["slices"], spec["timeLimit"]) == ("h100-8", 2, "1h")
    assert (spec["recovery"], spec["framework"]) == ({"maxRestarts": 0}, "None")
    assert variables(spec) == {
        "JOB": "metadata.labels['sliceway.dev/job']",
        "HEAD": "$(SLICEWAY_RANK0_ADDRESS)",
        "JOB_COMPLETION_INDEX": "$(SLICEWAY_SLICE_ID)",
    }


def test_an_indexed_job_on_tpus_is_one_slice(indexed):
    pod = indexed["spec"]["template"]["spec"]
    pod["nodeSelector"] = tpu("tpu-v6e-slice", "2x4")
    pod["containers"][0]["resources"] = {"limits": {"google.com/tpu": 4}}
    spec = convert(indexed).json["spec"]
    assert (spec["accelerator"], spec["slices"]) == ("v6e-8", 1)
    assert variables(spec)["JOB_COMPLETION_INDEX"] == "metadata.labels['sliceway.dev/host-index']"


def test_an_indexed_jobs_failure_policy_is_carried_and_the_rest_is_named(indexed):
    rule = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
    indexed["spec"] |= {"podFailurePolicy": {"rules": [rule]}, "backoffLimit": 4, "completions": 10}
    indexed["spec"] |= {"backoffLimitPerIndex": 0, "successPolicy": {"rules": [{"succeededIndexes": "0"}]}}
    done = convert(indexed)

    assert (done.json["spec"]["recovery"]["maxRestarts"], rules(done.json["spec"])) == (
        4,
        [("Fail", "In", [42])],
    )
    for words in ("completions (10)", "spec.backoffLimitPerIndex", "spec.successPolicy", "subdomain"):
        assert words in done.err
    assert convert(indexed, "submit", "--dry-run").code == 2


def test_a_job_that_is_not_indexed_is_left_alone(indexed, torch):
    del indexed["spec"]["completionMode"]
    assert "only if it has completionMode: Indexed" in convert(indexed).err
    assert convert({"kind": "List", "items": [indexed, torch]}).json["items"][0] == indexed
