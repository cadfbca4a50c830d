"""What GKE puts on its nodes, through a real controller and real agents."""

import time

import pytest

from sliceway.api.names import format_time
from tests.support.cluster import container, job
from tests.support.training import live_pods

pytestmark = pytest.mark.slow

FLEET = "gb200-8=2,tpu7x-8=1"
END = "node.gke.io/machine-termination-datetime"


def test_a_gang_takes_the_rack_that_lasts_and_leaves_it_when_its_end_comes_near(cluster):
    def end_in(node, seconds):
        cluster.kubectl(
            "annotate", "--overwrite", "node", node, f"{END}={format_time(time.time() + seconds)}"
        )

    def runs_on(*hosts):
        return cluster.status("lasting").get("phase") == "Running" and sorted(
            live_pods(cluster, "lasting")
        ) == [*hosts]

    # A new leader has read every node before it decides anything.
    cluster.dev.stop("controller")
    end_in("gb200-8-0-0", 3600)
    cluster.dev.start("controller")
    cluster.apply(job("lasting", "exec sleep 600", "gb200-8", recovery={"maxRestarts": 0}))
    cluster.wait_for(lambda: runs_on("gb200-8-1-0", "gb200-8-1-1"))

    end_in("gb200-8-1-1", 600 + 3)  # the notice begins ten minutes before
    cluster.wait_for(lambda: runs_on("gb200-8-0-0", "gb200-8-0-1"))
    assert cluster.status("lasting")["restarts"] == 0


def test_two_workers_of_one_tpu_host_get_their_own_ids_whatever_the_device_plugin_says(cluster):
    half = {"limits": {"google.com/tpu": 2}}
    check = 'test "$TPU_WORKER_ID" = "$SLICEWAY_RANK" && test "$TPU_WORKER_HOSTNAMES" != localhost'
    workers = [container(check, name=name, resources=half) for name in ("first", "second")]
    cluster.apply(job("halves", "true", "tpu7x-8", pod={"containers": workers}, recovery={"maxRestarts": 0}))
    cluster.wait_for_phase("halves", "Succeeded")
