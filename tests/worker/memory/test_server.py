"""An agent's port serves its own job, and costs little when anybody else connects."""

import socket
from contextlib import ExitStack, closing

import numpy as np
import pytest

from sliceway.worker.agent.network.port import MOST_STRANGERS, AgentPort
from sliceway.worker.helper.memory import wire
from sliceway.worker.helper.memory.wire import NotAdmitted, Peer, PeerError
from tests.support.memory_hosts import SECRET


@pytest.fixture
def host(hosts):
    host = hosts.add()
    host.start()
    host.save(1, np.arange(100, dtype=np.uint8))
    return host


def connect(host):
    return socket.create_connection(("127.0.0.1", host.tier.inventory().port), timeout=30)


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1000), b""))


def test_a_peer_with_the_secret_reads_a_range(host):
    buffer = bytearray(3)
    with closing(Peer(host.address, SECRET)) as peer:
        ((slot, _),) = peer.manifests(1, 1)
        peer.read_into(0, slot, 10, buffer)
    assert list(buffer) == [10, 11, 12]


def test_another_secret_is_refused(host):
    with pytest.raises(NotAdmitted):
        Peer(host.address, "another job's")


def test_a_port_without_a_secret_admits_nobody():
    with closing(AgentPort("127.0.0.1", "")) as port, pytest.raises(NotAdmitted):
        Peer(port.address, "")


def test_the_secret_is_not_sent(host, monkeypatch):
    sent = []
    sendall = socket.socket.sendall
    monkeypatch.setattr(socket.socket, "sendall", lambda self, data: sent.append(data) or sendall(self, data))
    with closing(Peer(host.address, SECRET)) as peer:
        peer.manifests(1, 1)
    assert len(sent) == 5
    assert SECRET.encode() not in b"".join(sent)


def test_a_message_that_is_altered_on_the_way_ends_the_connection(host, monkeypatch):
    sendall = socket.socket.sendall
    with closing(Peer(host.address, SECRET)) as peer:
        monkeypatch.setattr(
            socket.socket,
            "sendall",
            lambda self, data: sendall(self, data.replace(b'"step": 2', b'"step": 1')),
        )
        with pytest.raises(PeerError, match="closed"):
            peer.manifests(1, 2)


def test_a_silent_client_is_dropped(host, monkeypatch):
    monkeypatch.setattr(wire, "HANDSHAKE_SECONDS", 0.05)
    with connect(host) as silent:
        assert len(read_to_end(silent)) == len(wire.MAGIC) + 16


def test_idle_clients_do_not_shut_a_peer_out(host, monkeypatch):
    monkeypatch.setattr(wire, "HANDSHAKE_SECONDS", 300)
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(host)) for _ in range(MOST_STRANGERS + 1)]
        read_to_end(idle[0])  # it has had to make room
        with closing(Peer(host.address, SECRET)) as peer:
            assert peer.manifests(1, 1)


@pytest.mark.parametrize(
    ("request_name", "fields"),
    [
        ("read", {"process": 0, "slot": 0, "offset": 90, "size": 11}),
        ("read", {"process": 0, "slot": 0, "offset": -1, "size": 1}),
        ("read", {"process": "../attempt", "slot": 0, "offset": 0, "size": 1}),
        ("read", {"process": 5, "slot": 0, "offset": 0, "size": 1}),
        ("keep", {"attempt": 1, "step": -1, "rank": 1, "process": 0, "processes": 1, "local": "x"}),
        ("keep", {"attempt": 1, "step": 1, "rank": 1, "process": 0, "processes": 10**9, "local": "x"}),
        ("keep", {"attempt": 0, "step": 1, "rank": 1, "process": 0, "processes": 1, "local": "x"}),
        ("failure", {"token": "another worker's", "text": "no"}),
        ("manifests", {}),
        ("dance", {"attempt": 1, "step": 1}),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(host, request_name, fields):
    before = host.tier.inventory()
    with closing(Peer(host.address, SECRET)) as peer:
        with pytest.raises(PeerError, match="refused"):
            peer.ask(request_name, **fields)
        assert peer.manifests(1, 1)
    assert host.tier.inventory() == before
