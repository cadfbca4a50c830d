import socket

import pytest

from sliceway.worker.helper.jax.rendezvous import await_listener


@pytest.fixture
def rank_0():
    """It has its port, and refuses connections until it listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def address(bound):
    return f"127.0.0.1:{bound.getsockname()[1]}"


def test_a_rank_that_is_refused_tries_again_until_rank_0_listens(rank_0, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: rank_0.listen())
    assert await_listener(address(rank_0), ranks=4)


def test_it_gives_up_in_the_end_and_at_once_on_a_bad_address(rank_0):
    assert not await_listener(address(rank_0), ranks=4, patience=0.1)
    assert not await_listener("127.0.0.1:port", ranks=4)


def test_the_ranks_of_a_huge_gang_leave_rank_0_alone(rank_0):
    rank_0.listen()
    assert not await_listener(address(rank_0), ranks=12_736)
