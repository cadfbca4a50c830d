"""Kueue's queues become Queues that allow what they allowed, and nothing is lost without a word."""

import json

import pytest
import yaml

from tests.convert.test_convert import GKE, H100, SAMPLES
from tests.convert.test_other_jobs import sample
from tests.support.commands import sliceway

GPU = "nvidia.com/gpu"
NAME = "kubernetes.io/metadata.name"
SETUP = list(yaml.safe_load_all((SAMPLES / "kueue.yaml").read_text()))


def kueue(kind, name, namespace=None, **spec):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec}


def cluster_queue(name="a", flavors=None, resource=GPU, **spec):
    quotas = flavors or {"h100": {"nominalQuota": 8}}
    group = [{"name": flavor, "resources": [{"name": resource, **terms}]} for flavor, terms in quotas.items()]
    return kueue(
        "ClusterQueue", name, **{"namespaceSelector": {}, "resourceGroups": [{"flavors": group}], **spec}
    )


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def convert(*objects, flags=()):
    return sliceway("convert", "-", *flags, input=json.dumps({"kind": "List", "items": objects}))


def specs(done, kind="Queue"):
    assert done.code == 0, done.err
    return {
        each["metadata"]["name"]: each["spec"]
        for each in yaml.safe_load_all(done.out)
        if each["kind"] == kind
    }


def queued_job(local="team"):
    job = sample("indexed-job.yaml")
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": local}
    job["spec"]["suspend"] = True
    del job["spec"]["template"]["spec"]["nodeSelector"]
    return job


def test_cluster_queues_and_cohorts_become_a_tree_with_parents_first():
    done = convert(*SETUP)
    everything = {"h100": 32, "v5e": 1000}

    assert list(specs(done).items()) == [
        ("company", {"quota": everything, "limit": everything, "namespaces": []}),
        ("research", {"quota": everything, "limit": {"h100": 32}, "parent": "company", "namespaces": []}),
        (
            "speech",
            {
                "quota": {"h100": 8},
                "limit": {"h100": 24, "v5e": 0},
                "lendingLimit": {"h100": 4},
                "parent": "research",
                "weight": 0.5,
                "namespaces": ["default"],
            },
        ),
        ("vision", {"quota": {"h100": 16, "v5e": 1000}, "parent": "research"}),
    ]
    assert "kueue" not in done.out
    first = next(yaml.safe_load_all(done.out))
    assert (first["kind"], first["metadata"], first["value"]) == ("PriorityClass", {"name": "urgent"}, 1000)
    assert "ClusterQueue vision" not in done.err
    for words in (
        "quotas of cpu",
        "reclaimWithinCohort: Never",
        "LocalQueue team: left out",
        "(speech, vision)",
    ):
        assert words in done.err


def test_a_queue_with_no_cohort_cannot_borrow():
    assert specs(convert(cluster_queue())) == {"a": {"quota": {"h100": 8}, "limit": {"h100": 8}}}


def test_flavors_of_one_family_are_added_up():
    flavors = {
        "h100-spot": {"nominalQuota": 8, "borrowingLimit": 8, "lendingLimit": 2},
        "h100-reserved": {"nominalQuota": 16, "borrowingLimit": 0},
    }
    done = convert(cluster_queue(flavors=flavors, cohortName="all"))
    terms = {"quota": {"h100": 24}, "limit": {"h100": 32}, "lendingLimit": {"h100": 18}, "parent": "all"}
    assert specs(done)["a"] == terms
    assert "h100-spot, h100-reserved now make one quota" in done.err


@pytest.mark.parametrize(
    ("flavor", "resource", "labels", "flags", "quota", "words"),
    [
        ("tpuv6e-flavor", "google.com/tpu", None, [], {"v6e": 8}, "going by its name"),
        ("gb200", GPU, H100, [], {"h100": 8}, ""),
        (
            "any",
            "aws.amazon.com/neurondevice",
            {"node.kubernetes.io/instance-type": "trn2.48xlarge"},
            [],
            {"trn2": 8},
            "",
        ),
        ("any", GPU, {}, ["--accelerator", "gb200"], {"gb200": 8}, "going by --accelerator"),
        ("any", GPU, None, ["--accelerator", "h100-8"], {"h100": 8}, "going by --accelerator"),
        (
            "h100-or-so",
            GPU,
            {GKE + "gke-accelerator": "nvidia-l4"},
            ["--accelerator", "h100"],
            None,
            "is not carried",
        ),
    ],
)
def test_a_flavors_family_comes_from_its_labels_its_name_or_the_flag(
    flavor, resource, labels, flags, quota, words
):
    flavors = [] if labels is None else [kueue("ResourceFlavor", flavor, nodeLabels=labels)]
    done = convert(
        *flavors, cluster_queue(flavors={flavor: {"nominalQuota": 8}}, resource=resource), flags=flags
    )
    assert (specs(done)["a"].get("quota"), words in done.err) == (quota, True)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (None, []),
        ({}, None),
        ({"matchExpressions": [{"key": NAME, "operator": "In", "values": ["y", "x"]}]}, ["x", "y"]),
        ({"matchExpressions": [{"key": NAME, "operator": "NotIn", "values": ["red", "unseen"]}]}, ["blue"]),
        ({"matchLabels": {"team": "red"}}, ["red", "unseen"]),
        ({"matchLabels": {"team": "red", NAME: "blue"}}, []),
        ({"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]}, ["unseen"]),
    ],
)
def test_a_namespace_selector_becomes_a_list(selector, expected):
    locals_ = [kueue("LocalQueue", "q", each, clusterQueue="a") for each in ("unseen", "blue")]
    namespaces = [namespace("red", team="red"), namespace("blue", team="blue")]
    done = convert(cluster_queue(namespaceSelector=selector), *locals_, *namespaces)
    assert specs(done)["a"].get("namespaces") == expected


def test_policies_that_cannot_be_carried_are_named():
    policies = {
        "queueingStrategy": "StrictFIFO",
        "stopPolicy": "Hold",
        "admissionChecksStrategy": {"admissionChecks": [{"name": "provision"}]},
        "preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}},
    }
    local = kueue("LocalQueue", "q", "x", clusterQueue="a", fairSharing={"weight": 2})
    done = convert(cluster_queue(**policies), local, kueue("AdmissionCheck", "provision"))
    for words in (
        "StrictFIFO",
        "stopPolicy: Hold",
        "spec.admissionChecksStrategy",
        "borrowWithinCohort",
        "withinClusterQueue: Never",
        "its fairSharing is not carried",
        "not only those with a LocalQueue (x)",
        "AdmissionCheck provision: left out",
    ):
        assert words in done.err


@pytest.mark.parametrize("name", ["a", "default"])
def test_a_cohort_whose_name_is_taken_gets_another(name):
    found = specs(convert(cluster_queue(cohortName=name)))
    assert (list(found), found["a"]["parent"]) == ([f"{name}-cohort", "a"], f"{name}-cohort")


def test_a_quota_that_stands_for_no_limit_is_brought_within_bounds():
    assert specs(convert(cluster_queue(flavors={"h100": {"nominalQuota": "999T"}})))["a"]["quota"] == {
        "h100": 10**9
    }


def test_a_job_goes_to_its_local_queues_cluster_queue_and_gets_its_flavor():
    spec = specs(convert(queued_job(), *SETUP), "MultisliceJob")["allreduce"]
    submitted = sliceway(
        "submit", "-", "--dry-run", "-o", "json", input=yaml.safe_dump_all([queued_job(), *SETUP])
    )

    assert (spec["queue"], spec["accelerator"], "suspend" in spec) == ("speech", "h100-8", False)
    assert spec["template"]["spec"]["tolerations"] == [{"key": "reserved", "operator": "Exists"}]
    assert submitted.json["spec"] == spec


def test_a_job_that_could_have_several_flavors_gets_what_they_agree_on():
    flavors = [kueue("ResourceFlavor", each, nodeLabels=H100 | {"kind": each}) for each in ("spot", "own")]
    queue = cluster_queue(flavors={each: {"nominalQuota": 8} for each in ("spot", "own")})
    done = convert(*flavors, queue, kueue("LocalQueue", "team", clusterQueue="a"), queued_job())
    assert specs(done, "MultisliceJob")["allreduce"]["template"]["spec"]["nodeSelector"] == H100
    assert "Kueue chose among the flavors spot, own" in done.err


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([cluster_queue(flavors={"any": {}})], "add its ResourceFlavor to the file, or pass --accelerator"),
        ([cluster_queue(flavors={"h100": {"nominalQuota": -1}})], "nominalQuota: '-1' is not a quantity"),
        ([cluster_queue(), cluster_queue(cohortName="x")], "another, different ClusterQueue a"),
        ([kueue("Cohort", "a", parentName="b"), kueue("Cohort", "b", parentName="a")], "form a cycle"),
        ([cluster_queue(fairSharing={"weight": "1T"})], "would not be a valid Queue: spec.weight"),
        ([cluster_queue(name=None)], "metadata.name: is required"),
        (
            [*SETUP, kueue("LocalQueue", "team", "x", clusterQueue="vision"), queued_job()],
            "give the job a namespace",
        ),
    ],
)
def test_a_bad_or_ambiguous_setup_is_refused_with_the_cause(objects, words):
    done = convert(*objects)
    assert (done.code, done.out, words in done.err) == (2, "", True), done.err
