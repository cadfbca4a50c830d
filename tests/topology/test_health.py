"""Health signals and end times, spelled as their writers spell them."""

from dataclasses import replace

import pytest

from sliceway.api.errors import InputError
from sliceway.api.names import parse_time
from sliceway.controller import config
from sliceway.topology.host import End, Health, Taint, Unavailability
from sliceway.topology.labels import read_host
from sliceway.topology.synthetic import parse_fleet, synthetic_nodes

[NODE] = synthetic_nodes(parse_fleet("h100-8"))
GKE_END = "node.gke.io/machine-termination-datetime"
NOON = parse_time("2027-01-01T12:00:00Z")


def host(text="", **changes):
    return read_host(replace(NODE, **changes), config.parse(text or "{}", "config.yaml").catalogue())


def reporting(condition, status, reason):
    return {**NODE.conditions, condition: (status, reason)}


@pytest.mark.parametrize(
    ("reason", "health"),
    [
        ("DCGMError", Health.HEALTHY),
        ("DCGMHealthCode122", Health.HEALTHY),
        ("NvidiaXID79Error", Health.FAILED),
    ],
)
def test_the_eks_agents_known_false_alarms_fail_no_host(reason, health):
    assert host(conditions=reporting("AcceleratedHardwareReady", "False", reason)).health is health


@pytest.mark.parametrize("key", ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"])
def test_a_node_that_an_autoscaler_is_removing_drains(key):
    assert host(taints=(Taint(key, "1798761600", "NoSchedule"),)).health is Health.DRAINING


RULES = """
health:
  signals:
    - {condition: AcceleratedHardwareReady, status: "False", reason: DCGMError, health: cordoned}
    - {condition: NeuronHealth, status: "True", health: healthy}
    - {condition: GpuXid, status: "True", health: failed}
    - {label: example.com/repair, value: soon, health: draining}
    - {taint: karpenter.sh/disrupted, health: healthy}
"""


def test_configured_signals_add_to_the_built_in_ones_and_take_precedence():
    def read(**changes):
        found = host(RULES, **changes)
        return found.health, found.reason

    assert read(conditions=reporting("GpuXid", "True", "79")) == (Health.FAILED, "GpuXid=True (79)")
    assert read(conditions=reporting("GpuXid", "False", "")) == (Health.HEALTHY, "")
    assert read(conditions=reporting("NeuronHealth", "True", "")) == (Health.HEALTHY, "")
    assert read(conditions=reporting("AcceleratedHardwareReady", "False", "DCGMError"))[0] is Health.CORDONED
    assert read(conditions=reporting("AcceleratedHardwareReady", "False", "Other"))[0] is Health.FAILED
    assert read(labels={**NODE.labels, "example.com/repair": "soon"})[0] is Health.DRAINING
    assert read(labels={**NODE.labels, "example.com/repair": "done"})[0] is Health.HEALTHY
    disrupted = (Taint("karpenter.sh/disrupted", "", "NoSchedule"),)
    assert read(taints=disrupted, unschedulable=True) == (Health.CORDONED, "cordoned")


@pytest.mark.parametrize(
    ("signal", "complaint"),
    [
        ("{health: failed}", "exactly one of"),
        ("{label: a, taint: b, health: failed}", "exactly one of"),
        ("{condition: A, health: failed}", "takes a status"),
        ("{condition: Ready, status: 'False', health: healthy}", "cannot be changed"),
        ("{label: a, reason: b, health: failed}", "only a condition"),
        ("{label: a, health: broken}", "health"),
    ],
)
def test_a_signal_that_could_match_nothing_is_refused(signal, complaint):
    with pytest.raises(InputError, match=rf"signals\[0\].*{complaint}"):
        config.parse(f"health: {{signals: [{signal}]}}", "config.yaml")


def test_the_earliest_end_counts_and_the_host_drains_one_notice_before_it():
    ends = {GKE_END: "2027-01-01T04:00:00-08:00", "sliceway.dev/ends-at": "2027-01-02T00:00:00Z"}
    ending = host(annotations=ends)
    assert ending.end == End(NOON, NOON - 600)
    assert ending.trouble(NOON - 601) is None
    for now in NOON - 600, NOON + 86400:
        assert ending.trouble(now) == Unavailability("draining", "it ends at 2027-01-01T12:00:00Z")
    assert host("health: {endNotice: 1h}", annotations=ends).end == End(NOON, NOON - 3600)


@pytest.mark.parametrize(
    "text", ["", "soon", "1798804800", "2027-01-01", "2027-01-01T12:00:00", "0001-01-01T00:00:00Z"]
)
def test_an_end_that_is_not_a_time_is_no_end(text):
    assert host(annotations={GKE_END: text}).end is None
    assert host(annotations={GKE_END: text, "sliceway.dev/ends-at": "2027-01-01T12:00:00Z"}).end.at == NOON
