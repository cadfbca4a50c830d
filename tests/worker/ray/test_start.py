"""What keeps Ray from starting on a host is said in a sentence."""

import socket
import subprocess
import sys

import pytest

from sliceway.worker.protocol import ray as ray_protocol
from sliceway.worker.ray.raylet import tell_agent_port

pytestmark = pytest.mark.slow


def test_an_image_without_ray_is_told_so(tmp_path):
    env = {"PATH": str(tmp_path), "TMPDIR": str(tmp_path), ray_protocol.ENV_IP: "127.0.0.1"}
    command = [sys.executable, "-m", ray_protocol.MODULE, "--", "true"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (
        1,
        "sliceway: the image has no `ray` on its PATH; install ray[default] in it\n",
    )
    assert not list(tmp_path.iterdir())


def test_a_host_tries_three_times_to_join_before_it_fails_the_attempt(tmp_path):
    (tmp_path / "ray").write_text(f"#!/bin/sh\necho try >> {tmp_path}/tries; echo no raylet; exit 1\n")
    (tmp_path / "ray").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as head:
        env = {"PATH": str(tmp_path), "TMPDIR": str(tmp_path), "SLICEWAY_RANK": "1"}
        env |= {ray_protocol.ENV_IP: "127.0.0.1", ray_protocol.ENV_HEAD: f"127.0.0.1:{head.getsockname()[1]}"}
        command = [sys.executable, "-m", ray_protocol.MODULE, "--", "true"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)

    assert done.returncode == 1
    assert "no raylet" in done.stdout
    assert (tmp_path / "tries").read_text().split() == ["try"] * 3


def test_a_raylet_learns_its_agents_port_though_the_agent_has_not_started(tmp_path):
    ray = pytest.importorskip("ray", reason="needs the ray extra")
    node = ray.NodeID.from_random().hex()
    flags = f"--node_id={node} --session_dir={tmp_path} '--dashboard_agent_command=agent --listen-port=4321'"
    # As `ray start` does, the shell runs the raylet as its child. This one ends with its input.
    raylet = f"{sys.executable} -c 'import sys; sys.stdin.read()' {flags}; exit"
    with subprocess.Popen(raylet, shell=True, stdin=subprocess.PIPE) as ray_start:
        tell_agent_port(ray_start, lambda: False)

    name = ray._raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME
    assert ray._raylet.wait_for_persisted_port(str(tmp_path), node, name) == 4321
