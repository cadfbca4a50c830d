"""What operators watch: /metrics and the log."""

import json
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import container, job, pod

pytestmark = pytest.mark.slow


def scrape(cluster):
    with urllib.request.urlopen(cluster.dev.endpoints["metrics"]) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_and_log_follow_a_wait_a_recovery_and_an_outage(start_cluster):
    cluster = start_cluster("v5e-16=2,h100-8=3")
    stepping = "i=0; while :; do i=$((i + 1)); echo step $i; sleep 0.2; done"
    chips = [container("sleep 1000", resources={"limits": {"nvidia.com/gpu": "2"}})]
    cluster.apply(pod("foreign", "", "h100-8-2-0", containers=chips))
    cluster.apply(job("train", stepping, "h100-8", progress={"logPattern": r"step (\d+)"}))
    cluster.apply(job("huge", "true", slices=3))
    cluster.wait_for(lambda: cluster.status("train").get("step"))
    cluster.fail(cluster.pods("train")[0]["spec"]["nodeName"])
    cluster.wait_for(lambda: scrape(cluster)["sliceway_recovery_seconds_count",] == 1)

    metrics = scrape(cluster)
    states = {key[2]: count for key, count in metrics.items() if key[:2] == ("sliceway_chips", "h100")}
    assert states == {"held": 8, "unavailable": 8, "foreign": 2, "free": 6}
    assert metrics["sliceway_chips", "v5e", "free"] == 32
    assert (
        metrics["sliceway_jobs", "Running", "default"] == metrics["sliceway_jobs", "Queued", "default"] == 1
    )
    assert metrics["sliceway_queue_used_chips", "h100", "default"] == 8  # which has no Queue object
    assert metrics["sliceway_wait_seconds_count", "default"] == 1
    assert metrics["sliceway_recovery_seconds_sum",] > 0
    assert metrics["sliceway_job_restarts_total", "train", "default"] == 1
    assert 0 <= metrics["sliceway_job_goodput", "train", "default"] < 1
    assert metrics["sliceway_job_seconds", "starting", "train", "default"] > 0
    assert metrics["sliceway_api_requests_total", "201", "create"] >= 2
    assert metrics["sliceway_leader",] == 1
    assert metrics["sliceway_decision_seconds_count",] > 0

    log = [json.loads(line) for line in cluster.dev.log_tail("controller", 1000).splitlines()]
    assert all(entry.keys() >= {"time", "level", "logger", "message"} for entry in log)
    story = [(each["attempt"], each["message"]) for each in log if each.get("job") == "default/train"]
    assert any(message.startswith("Recovering: ") and "failed" in message for _, message in story)
    assert (1, "Running: running on 1 x h100-8") in story

    cluster.dev.stop("apiserver", kill=True)
    errors = ("sliceway_api_errors_total",)
    cluster.wait_for(lambda: scrape(cluster)[errors] > metrics[errors] + 3)
