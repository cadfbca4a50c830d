"""The shipped alerts and Grafana dashboard, in real promtool and Prometheus."""

import json
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

import psutil
import pytest
import yaml

from sliceway.devcluster.standin.autoscaler.settings import capacity
from tests.support.cluster import job, queue
from tests.support.commands import sliceway
from tests.support.serving import lone_pod

pytestmark = pytest.mark.skipif(
    not (shutil.which("promtool") and shutil.which("prometheus")), reason="needs Debian's prometheus package"
)

MONITORING = Path(__file__).parents[2] / "manifests/monitoring"
ALERTS = MONITORING / "alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
JOB = 'namespace="team",name="train"'
WAITING = 'sliceway_replicas{namespace="team",service="chat",stage="Queued"}'
REQUESTED = 'sliceway_queue_requested_chips{family="v5e",queue="q"}'
HEALTHY = {
    'sliceway_leader{instance="a"}': "1x180",
    'sliceway_leader{instance="b"}': "0x180",
    "sliceway_internal_errors_total": "3x180",
    "sliceway_skipped_objects": "0x180",
    "sliceway_api_requests_total": "0+100x180",
    "sliceway_api_errors_total": "0+1x180",
    "sliceway_usage_errors_total": "0x160 1x19",
    'sliceway_chips{family="v5e",state="held"}': "95x180",
    'sliceway_chips{family="v5e",state="unavailable"}': "5x180",
    f"sliceway_job_restarts_total{{{JOB}}}": "9x150 10x29",
    f"sliceway_job_goodput{{{JOB}}}": "0.9x180",
    f'sliceway_job_chips{{{JOB},queue="q"}}': "16x180",
    'sliceway_replicas{namespace="team",service="chat",stage="Bound"}': "3x180",
    WAITING: "_x176 1x3",
    REQUESTED: "_x150 8x29",
}
# Three hours of each trouble, a sample a minute.
TROUBLES = {
    "SlicewayNoLeader": {'sliceway_leader{instance="a"}': "1x100"},
    "SlicewayInternalErrors": {"sliceway_internal_errors_total": "0x175 1x4"},
    "SlicewayApiErrors": {"sliceway_api_errors_total": "0+20x180"},
    "SlicewayUsageNotRecorded": {"sliceway_usage_errors_total": "0+6x180"},
    "SlicewayChipsUnavailable": {'sliceway_chips{family="v5e",state="unavailable"}': "20x180"},
    "SlicewayJobRestartingOften": {f"sliceway_job_restarts_total{{{JOB}}}": "0+1x180"},
    "SlicewayJobLowGoodput": {f"sliceway_job_goodput{{{JOB}}}": "0.3x180"},
    "SlicewaySlowHost": {f'sliceway_job_straggler_ratio{{{JOB},host="h"}}': "1.5x180"},
    "SlicewayReplicasWaiting": {WAITING: "1x180"},
    "SlicewayNodesNotComing": {REQUESTED: "8x180"},
}


def promtool(*arguments, input=None):
    done = subprocess.run(["promtool", *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_alone_for_its_trouble_and_none_on_a_healthy_cluster(tmp_path):
    def case(alert, changes):
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": key, "values": text} for key, text in (HEALTHY | changes).items()],
            "promql_expr_test": [{"expr": query, "eval_time": "3h", "exp_samples": firing}],
        }

    assert TROUBLES.keys() == RULES.keys()
    tests = [case(None, {}), *(case(*each) for each in TROUBLES.items())]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", tmp_path / "tests.yaml")


@pytest.mark.slow
def test_every_panel_has_data_and_every_alert_names_real_metrics(start_cluster, tmp_path):
    on_demand = {"on_demand": "v6e-4=1", "config": {"capacity": capacity("v6e-4=1")}}
    cluster = start_cluster("v5e-4=3", controller_manager=False, **on_demand)
    cluster.dev.autoscaler(delay=600)
    stepping = "i=0; while :; do i=$((i + 1)); echo step $i; sleep 0.5; done"
    train = job("train", stepping, "v5e-4", slices=2, queue="team", progress={"logPattern": r"step (\d+)"})
    cluster.apply(queue("team", quota={"v5e": 4}, limit={"v5e": 12}), train)
    cluster.apply(queue("serving"), lone_pod("chat"), job("rents", "true", "v6e-4"))
    cluster.wait_for(lambda: cluster.status("train").get("step"))
    cluster.wait_for(lambda: cluster.status("rents").get("reason") == "Provisioning")
    usage = ("usage", "--kubeconfig", cluster.kubeconfig, "--queue=serving", "-ojson")
    cluster.wait_for(lambda: sliceway(*usage).json["rows"], what="the replica's usage")

    address = cluster.dev.endpoints["metrics"]
    with urlopen(address) as reply:
        exposed = reply.read().decode()
    named = set(re.findall(r"sliceway_\w+", " ".join(rule["expr"] for rule in RULES.values())))
    assert named <= set(re.findall(r"^# TYPE (\w+)", exposed, re.MULTILINE))
    assert 'sliceway_job_chips{family="v5e",name="train",namespace="default",queue="team"} 8.0' in exposed
    for name, chips in (("used", 8), ("borrowed", 4), ("quota", 4), ("limit", 12)):
        assert f'sliceway_queue_{name}_chips{{family="v5e",queue="team"}} {chips}.0' in exposed
    assert (
        'sliceway_service_chips{family="v5e",namespace="default",queue="serving",service="chat"} 4.0'
        in exposed
    )
    assert 'sliceway_queue_requested_chips{family="v6e",queue="default"} 4.0' in exposed
    promtool("check", "metrics", input=exposed)

    scrape = {"job_name": "sliceway", "static_configs": [{"targets": [urlsplit(address).netloc]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    flags = [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    with psutil.Popen(["prometheus", *flags, "--web.listen-address=127.0.0.1:0"]) as server:
        try:
            [port] = cluster.wait_for(
                lambda: [each.laddr.port for each in server.net_connections() if each.status == "LISTEN"]
            )

            def series(expression):
                query = expression.replace("$queue", ".*").replace("$__rate_interval", "1m")
                url = f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': query})}"
                with suppress(OSError), urlopen(url) as reply:  # it answers 503 while it starts
                    return json.load(reply)["data"]["result"]

            for panel in json.loads((MONITORING / "grafana.json").read_text())["panels"]:
                for target in panel["targets"]:
                    cluster.wait_for(lambda each=target: series(each["expr"]), what=panel["title"])
        finally:
            server.kill()
