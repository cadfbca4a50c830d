"""The reasons and messages here are the kubelet's own."""

import pytest

from sliceway.controller.pods import status
from sliceway.kube.objects import Metadata, Pod, PodStatus


def failed(reason, message):
    return Pod(Metadata(name="p"), status=PodStatus(phase="Failed", reason=reason, message=message))


@pytest.mark.parametrize(
    ("reason", "message", "rejected", "own"),
    [
        ("OutOfcpu", "Pod was rejected: Node didn't have enough resource: cpu", True, False),
        ("NodeShutdown", "Pod was rejected: Pod was rejected as the node is shutting down.", False, False),
        ("Terminated", "Pod was terminated in response to imminent node shutdown.", False, False),
        ("Evicted", "The node was low on resource: memory.", False, False),
        ("Evicted", 'Usage of EmptyDir volume "scratch" exceeds the limit "1Gi". ', False, True),
        ("Evicted", 'Container main exceeded its local ephemeral storage limit "1Gi". ', False, True),
        (
            "Evicted",
            "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ",
            False,
            True,
        ),
    ],
)
def test_why_a_node_ended_a_pod(reason, message, rejected, own):
    disruption = status.disruption(failed(reason, message), "host")
    assert (disruption.rejected, disruption.own_fault) == (rejected, own)
