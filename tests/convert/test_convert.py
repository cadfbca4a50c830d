"""JobSets and RayJobs become MultisliceJobs, and nothing is lost without a word."""

import copy
import json
from pathlib import Path

import pytest
import yaml

from tests.support.commands import sliceway

SAMPLES = Path(__file__).parent / "samples"
GKE = "cloud.google.com/"
H100 = {GKE + "gke-accelerator": "nvidia-h100-80gb"}
TRN2 = {"node.kubernetes.io/instance-type": "trn2.48xlarge"}
ULTRASERVER = {"node.kubernetes.io/instance-type": "trn2u.48xlarge"}


def tpu(model, topology):
    return {GKE + "gke-tpu-accelerator": model, GKE + "gke-tpu-topology": topology}


class JobSet:
    """The sample, with its parts at hand."""

    def __init__(self):
        self.data = yaml.safe_load((SAMPLES / "jobset.yaml").read_text())
        self.spec = self.data["spec"]
        self.replicated = self.spec["replicatedJobs"][0]
        self.job = self.replicated["template"]["spec"]
        self.pod = self.job["template"]["spec"]
        self.container = self.pod["containers"][0]

    def resize(self, selector, limits, replicas, pods):
        self.pod["nodeSelector"], self.container["resources"] = selector, {"limits": limits}
        self.replicated["replicas"] = replicas
        self.job["parallelism"] = self.job["completions"] = pods

    def run(self, *flags):
        return sliceway("convert", "-", "-o", "json", *flags, input=json.dumps(self.data))


def variables(spec, kind="containers"):
    env = spec["template"]["spec"][kind][0]["env"]
    return {each["name"]: each.get("value") or each["valueFrom"]["fieldRef"]["fieldPath"] for each in env}


def rules(spec):
    return [(each["action"], *each["onExitCodes"].values()) for each in spec["recovery"].get("rules", [])]


@pytest.fixture
def jobset():
    return JobSet()


def test_jobset_keeps_its_shape_queue_restart_rules_and_what_its_pods_read(jobset):
    job = jobset.run().json
    spec = job["spec"]

    assert job["metadata"] == {"name": "pretrain", "labels": {"team": "speech"}}
    assert (spec["accelerator"], spec["slices"], spec["queue"]) == ("v5e-16", 2, "default")
    assert (spec["ttlSecondsAfterFinished"], spec["framework"]) == (3600, "None")
    assert (spec["recovery"]["maxRestarts"], rules(spec)) == (5, [("Fail", "NotIn", [42, 137])])
    assert spec["template"]["metadata"] == {"labels": {"jobset.sigs.k8s.io/replicatedjob-name": "slice"}}
    assert variables(spec) == {
        "SET": "metadata.labels['sliceway.dev/job']",
        "PART": "metadata.labels['jobset.sigs.k8s.io/replicatedjob-name']",
        "INDEX": "$(SLICEWAY_SLICE_ID)",
        "COUNT": "$(SLICEWAY_NUM_SLICES)",
        "HEAD": "$(SLICEWAY_RANK0_ADDRESS):1234",
        "JOB_COMPLETION_INDEX": "metadata.labels['sliceway.dev/host-index']",
    }


@pytest.mark.parametrize(
    ("selector", "limits", "replicas", "pods", "expected"),
    [
        (tpu("tpu-v5p-slice", "4x4x4"), {"google.com/tpu": 4}, 3, 16, ("v5p-128", 3)),
        (tpu("tpu-v6e-slice", "2x4"), {"google.com/tpu": 4}, 1, 2, ("v6e-8", 1)),
        (tpu("tpu-v6e-slice", "2x4"), {"google.com/tpu": "8"}, 2, 1, ("v6e-8t", 2)),
        (H100, {"nvidia.com/gpu": 8}, 1, 4, ("h100-8", 4)),
        (H100, {"nvidia.com/gpu": 2}, 3, 1, ("h100-2", 3)),
        ({GKE + "gke-accelerator": "nvidia-gb200"}, {"nvidia.com/gpu": 4}, 2, 18, ("gb200-72", 2)),
        (TRN2, {"aws.amazon.com/neuron": 16}, 1, 4, ("trn2-16", 4)),
        (ULTRASERVER, {"aws.amazon.com/neurondevice": 16}, 2, 4, ("trn2-64", 2)),
        ({}, {"cpu": 1}, 2, 3, ("cpu-3", 2)),
    ],
)
def test_slices_follow_from_what_the_pods_ask_for(jobset, selector, limits, replicas, pods, expected):
    jobset.resize(selector, limits, replicas, pods)
    spec = jobset.run().json["spec"]
    assert (spec["accelerator"], spec["slices"]) == expected


def test_googles_subblock_is_a_gb200_jobs_domain(jobset):
    jobset.resize({GKE + "gke-accelerator": "nvidia-gb200"}, {"nvidia.com/gpu": 4}, 1, 18)
    required = {"kueue.x-k8s.io/podset-required-topology": GKE + "gce-topology-subblock"}
    jobset.job["template"]["metadata"] = {"annotations": required}
    spec = jobset.run().json["spec"]
    assert (spec["accelerator"], spec["within"]) == ("gb200-72", "domain")


def test_googles_subblock_is_a_network_level_for_hosts_that_stand_alone(jobset):
    jobset.resize(H100, {"nvidia.com/gpu": 8}, 1, 4)
    required = {"kueue.x-k8s.io/podset-required-topology": GKE + "gce-topology-subblock"}
    jobset.job["template"]["metadata"] = {"annotations": required}
    done = jobset.run()
    assert (done.json["spec"]["within"], "subblock" in done.err) == ("subblock", False)


@pytest.mark.parametrize(
    ("pod", "job", "kueue", "expected"),
    [(3600, None, None, "1h"), (3600, 60, None, "1m"), (60, 3600, None, "1m"), (None, 3600, "120", "2m")],
)
def test_the_earliest_deadline_becomes_the_time_limit(jobset, pod, job, kueue, expected):
    jobset.pod["activeDeadlineSeconds"], jobset.job["activeDeadlineSeconds"] = pod, job
    jobset.data["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = kueue
    spec = jobset.run().json["spec"]
    assert spec["timeLimit"] == expected
    assert "activeDeadlineSeconds" not in spec["template"]["spec"]


@pytest.mark.parametrize("group", ["head", "workers"])
def test_a_ray_pods_deadline_becomes_the_time_limit(group):
    rayjob = next(yaml.safe_load_all((SAMPLES / "rayjob.yaml").read_text()))
    cluster = rayjob["spec"]["rayClusterSpec"]
    pods = cluster["headGroupSpec"] if group == "head" else cluster["workerGroupSpecs"][0]
    pods["template"]["spec"]["activeDeadlineSeconds"] = 600
    assert sliceway("convert", "-", "-o", "json", input=json.dumps(rayjob)).json["spec"]["timeLimit"] == "10m"


def test_pods_on_lone_hosts_still_get_distinct_completion_indexes(jobset):
    jobset.resize(H100, {"nvidia.com/gpu": 8}, 2, 4)
    done = jobset.run()
    assert variables(done.json["spec"])["JOB_COMPLETION_INDEX"] == "$(SLICEWAY_SLICE_ID)"
    assert done.json["spec"]["template"]["metadata"]["labels"]["jobset.sigs.k8s.io/job-index"] == "0"
    assert "2 replicas of 4 pods are now 8 x h100-8" in done.err


def test_unknown_model_needs_the_accelerator_flag(jobset):
    jobset.resize({}, {"nvidia.com/gpu": 8}, 1, 2)
    refused = jobset.run()
    assert (refused.code, refused.out) == (2, "")
    assert "no node selector says which model; name the slice with --accelerator" in refused.err
    assert jobset.run("--accelerator", "h100-8").json["spec"]["slices"] == 2


def test_kueue_priority_time_limit_and_topology_are_carried_and_their_labels_removed(jobset):
    jobset.data["metadata"]["labels"] |= {
        "kueue.x-k8s.io/priority-class": "urgent",
        "kueue.x-k8s.io/max-exec-time-seconds": "3661",
    }
    jobset.job["template"]["metadata"]["annotations"] = {
        "kueue.x-k8s.io/podset-required-topology": GKE + "gce-topology-block"
    }
    jobset.spec["suspend"] = True
    done = jobset.run()
    spec = done.json["spec"]
    assert (spec["priorityClassName"], spec["timeLimit"], spec["within"]) == ("urgent", "1h1m1s", "block")
    assert "suspend" not in spec
    assert "kueue" not in done.out


@pytest.mark.parametrize(
    ("policy", "backoff", "pod_action", "most", "expected"),
    [
        (None, 0, "FailJob", 0, [("Fail", "In", [9])]),
        (None, 4, "Ignore", 4, [("RestartUncounted", "In", [9])]),
        ({"maxRestarts": 2}, 0, "FailJob", 2, [("Restart", "In", [9])]),
        ({"maxRestarts": 2, "restartStrategy": "InPlaceRestart"}, 2**31 - 1, None, 2, []),
        (
            {"rules": [{"action": "RestartJobSetAndIgnoreMaxRestarts"}]},
            0,
            None,
            0,
            [("RestartUncounted", "NotIn", [0])],
        ),
        ({"maxRestarts": 7, "rules": [{"action": "FailJobSet"}]}, 0, None, 7, [("Fail", "NotIn", [0])]),
        (
            {"maxRestarts": 7, "rules": [{"action": "FailJobSet", "targetReplicatedJobs": ["other"]}]},
            0,
            None,
            7,
            [],
        ),
    ],
)
def test_two_layers_of_failure_policy_become_one(jobset, policy, backoff, pod_action, most, expected):
    jobset.spec["failurePolicy"], jobset.job["backoffLimit"] = policy, backoff
    rule = {"action": pod_action, "onExitCodes": {"operator": "In", "values": [9]}}
    jobset.job["podFailurePolicy"] = {"rules": [rule] if pod_action else []}
    spec = jobset.run().json["spec"]
    assert (spec["recovery"]["maxRestarts"], rules(spec)) == (most, expected)


def test_whatever_cannot_be_carried_is_named(jobset):
    driver = copy.deepcopy(jobset.replicated) | {"name": "driver", "replicas": 1}
    del driver["template"]["spec"]["template"]["spec"]["containers"][0]["resources"]
    jobset.spec["replicatedJobs"].insert(0, driver)
    jobset.spec |= {"successPolicy": {"operator": "Any"}, "volumeClaimPolicies": [{"templates": []}]}
    jobset.container["volumeMounts"] = [{"name": "scratch", "mountPath": "/scratch"}]
    jobset.pod["schedulerName"] = "volcano"
    jobset.container["env"] += [
        {"name": "PEER", "value": "pretrain-slice-1-0.pretrain"},
        {
            "name": "KEY",
            "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['jobset.sigs.k8s.io/job-key']"}},
        },
        {"name": "MEGASCALE_NUM_SLICES", "value": "2"},
    ]
    done = jobset.run()

    assert done.json["spec"]["slices"] == 2
    assert "MEGASCALE_NUM_SLICES" not in variables(done.json["spec"])
    for words in (
        "'driver' will not run",
        "successPolicy: Any",
        "spec.volumeClaimPolicies is not carried",
        "nothing now provides the volume 'scratch'",
        "schedulerName is not carried",
        "pretrain-slice-1-0.pretrain will not resolve",
        "job-key is not carried",
        "MEGASCALE_NUM_SLICES gave way",
    ):
        assert words in done.err
    refused = sliceway("submit", "-", "--dry-run", input=json.dumps(jobset.data))
    assert refused.code == 2
    assert "some of the pods of JobSet pretrain would not run" in refused.err


def test_container_without_a_command_runs_without_the_agent(jobset):
    del jobset.container["command"]
    done = jobset.run()
    assert done.json["spec"]["agent"] == "Disabled"
    assert "'train' has no command" in done.err


def test_containers_that_are_not_workers_read_labels_since_they_get_no_variables(jobset):
    jobset.pod["initContainers"] = [{"name": "fetch", "image": "x", "env": jobset.container["env"][2:3]}]
    read = variables(jobset.run().json["spec"], "initContainers")
    assert read["INDEX"] == "metadata.labels['sliceway.dev/slice-index']"


def test_rayjob_takes_the_workers_template_and_what_the_driver_had_on_the_head():
    done = sliceway("convert", SAMPLES / "rayjob.yaml")
    job, other = yaml.safe_load_all(done.out)
    spec = job["spec"]
    pod = spec["template"]["spec"]

    assert (spec["accelerator"], spec["slices"], spec["timeLimit"]) == ("v5e-16", 3, "1h30m")
    assert (spec["ray"], spec["recovery"]) == (
        {"runtimeEnv": {"env_vars": {"MODE": "fast"}}},
        {"maxRestarts": 2},
    )
    assert pod["containers"][0]["command"] == ["sh", "-c", "python /code/tune.py --pid $$$$"]
    assert pod["containers"][0]["volumeMounts"] == [{"name": "code", "mountPath": "/code"}]
    assert pod["volumes"] == [{"name": "code", "configMap": {"name": "tune-code", "defaultMode": 0o400}}]
    assert variables(spec) == {"TOKEN_FILE": "/code/token"}
    assert "the head's JAX_PLATFORMS is not carried" in done.err
    assert other["data"]["tune.py"] == 'print("tuning")\n'
    assert 'rate: "1e3"' in done.out  # kubectl would read it as a number without the quotes


def test_file_saved_on_windows_or_wrapped_in_a_list_gives_the_same_job(jobset, tmp_path):
    windows = tmp_path / "windows.yaml"
    windows.write_bytes((SAMPLES / "jobset.yaml").read_text().replace("\n", "\r\n").encode("utf-16"))
    listed = json.dumps({"kind": "List", "items": [jobset.data]}, indent="\t")
    expected = jobset.run().json
    assert sliceway("convert", windows, "-o", "json").json == expected
    assert sliceway("convert", "-", "-o", "json", input=listed).json == expected


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("parallelism: 4", "parallelism: 3", "line 18: spec.replicatedJobs[0]: each replica has 3 pods"),
        ("replicas: 2", "replicas: two", "line 19: spec.replicatedJobs[0].replicas: must be a whole number"),
        ("replicas: 2", "replicas: 0", "it has no pods"),
        ("4x4", "4x5", "the nearest: v5e-4x4"),
        ("tpu: 4", "tpu: lots", "lots"),
        ("kind: JobSet", "kind: Deployment", "no ClusterQueue or Cohort, only: Deployment"),
        ("kind: JobSet", "", "has no kind"),
        ("  failurePolicy:", "\tfailurePolicy:", "is not YAML"),
    ],
)
def test_bad_file_gets_one_message_that_names_the_cause(old, new, words):
    done = sliceway("convert", "-", input=(SAMPLES / "jobset.yaml").read_text().replace(old, new))
    assert (done.code, done.out) == (2, "")
    assert words in done.err
