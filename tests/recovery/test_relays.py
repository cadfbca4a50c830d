"""Relays with real agents on real sockets. Whatever befalls a relay costs its group only a reconnect."""

import signal

import psutil
import pytest

from sliceway.worker import protocol
from tests.support.training import Training, causes

pytestmark = pytest.mark.slow

FLEET = "v5e-16=3"


def agents(cluster):
    """The agents' processes, by pod."""
    found = {}
    for process in psutil.Process(cluster.dev.pids()["supervisor"]).children(recursive=True):
        try:
            if process.cmdline()[1:] == ["-m", "sliceway.worker.agent"]:
                found[process.environ()[protocol.ENV_POD]] = process
        except psutil.Error:
            continue
    return found


def dials_the_controller(process):
    port = int(process.environ()[protocol.ENV_COORDINATOR].rpartition(":")[2])
    connections = process.net_connections("tcp")
    return any(each.status == "ESTABLISHED" and each.raddr.port == port for each in connections)


def only_relay(cluster, ignoring=None):
    """Waits until one agent has the job's only stream, and returns its pod's name."""

    def find():
        try:
            direct = [
                pod for pod, each in agents(cluster).items() if pod != ignoring and dials_the_controller(each)
            ]
        except psutil.Error:
            return None
        return len(direct) == 1 and direct[0]

    return cluster.wait_for(find, what="one stream for the whole group")


def test_a_group_rides_out_a_frozen_relay_a_new_leader_and_the_loss_of_its_relays_host(cluster, tmp_path):
    job = Training(cluster, tmp_path)
    job.start(accelerator="v5e-16", slices=2)
    frozen = only_relay(cluster)
    process = agents(cluster)[frozen]

    process.send_signal(signal.SIGSTOP)
    try:
        cluster.wait_for(
            lambda: any(dials_the_controller(each) for pod, each in agents(cluster).items() if pod != frozen)
        )
    finally:
        process.send_signal(signal.SIGCONT)
    only_relay(cluster)

    cluster.dev.stop("controller", kill=True)
    cluster.dev.start("controller")
    step = job.steps()[-1]
    status = job.until(lambda status: status["step"] > step and status["reason"] == "Running")
    assert (status["attempt"], status["restarts"]) == (1, 0)

    host = cluster.get("pod", only_relay(cluster))["spec"]["nodeName"]
    cluster.dev.fail(host)
    job.training(2)
    only_relay(cluster)
    assert job.status()["attempts"][0]["message"].count(host) == 1

    job.edit(suspend=True)
    cluster.wait_for_phase(job.name, "Suspended")
    status = job.status()
    assert causes(status) == ["HostFault", "Suspended"]
    assert status["checkpointStep"] == job.steps()[-1]


def test_an_edit_in_place_reaches_every_agent_through_the_relay(cluster, tmp_path):
    job = Training(cluster, tmp_path, "edited")
    job.start(accelerator="v5e-16", slices=2, env={"RATE": "1"})
    only_relay(cluster)
    pods = job.pods()

    cluster.apply(job.manifest("--save-every=1000", accelerator="v5e-16", slices=2, env={"RATE": "2"}))

    workers = [psutil.Process(worker["pid"]) for worker in job.training(2)]
    assert [(each.cmdline()[-1], each.environ()["RATE"]) for each in workers] == [
        ("--save-every=1000", "2")
    ] * 8
    assert job.lost_no_steps() and job.pods() == pods
