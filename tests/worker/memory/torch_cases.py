"""Saves and restores plain PyTorch states. test_frameworks.py runs it, in a process of its own."""

import sys
import threading
from pathlib import Path
from unittest import mock

import pytest
import torch

from sliceway.worker.helper.memory import save
from tests.support.memory_hosts import memory_hosts


class Training:
    def __init__(self):
        torch.manual_seed(0)
        layers = [torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.Linear(8, 1)]
        self.model = torch.nn.Sequential(*layers)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)

    def step(self):
        self.optimizer.zero_grad()
        self.model(torch.randn(6, 4)).square().mean().backward()
        self.optimizer.step()
        self.schedule.step()

    def state(self):
        return {name: part.state_dict() for name, part in vars(self).items()}

    def load(self, state):
        for name, part in vars(self).items():
            part.load_state_dict(state[name])


def a_new_optimizer_gets_its_state_and_training_goes_on_bit_for_bit(host):
    unbroken = Training()
    host.start()
    saver = host.saver(unbroken.state())
    unbroken.step()
    changed = threading.Event()
    write = save.Saver._write
    with mock.patch.object(save.Saver, "_write", lambda *args: changed.wait(60) and write(*args)):
        saver.save(1, unbroken.state(), None)
        unbroken.step()  # changes the saved tensors in place, and draws random numbers
        changed.set()
        saver.wait()

    host.start(2, resume=(1, 1))
    resumed = Training()
    like = resumed.state()
    restored = host.restore(like)
    assert (like["optimizer"]["state"], restored["model"]._metadata) == ({}, like["model"]._metadata)
    resumed.load(restored)
    resumed.step()
    for part in ("model", "optimizer"):
        torch.testing.assert_close(
            resumed.state()[part].get("state", resumed.state()[part]),
            unbroken.state()[part].get("state", unbroken.state()[part]),
            rtol=0,
            atol=0,
        )
    assert resumed.schedule.get_last_lr() == unbroken.schedule.get_last_lr()


def every_kind_of_tensor_comes_back(host):
    state = [
        torch.randn(3, 4).bfloat16().T,
        torch.randn(3, 4)[:1, 1],
        torch.randn(2, dtype=torch.complex64).conj(),
        torch.tensor(True),
        torch.zeros(0, 2),
        torch.nn.Parameter(torch.randn(2)),
    ]
    for blocking in (False, True):
        attempt = 1 + 2 * blocking
        host.start(attempt, blocking=blocking)
        host.save(1, state)
        host.start(attempt + 1, resume=(attempt, 1))
        torch.testing.assert_close(host.restore(state), state, rtol=0, atol=0)


def a_sparse_tensor_is_refused_by_name(host):
    host.start()
    with pytest.raises(TypeError, match=r"state\['table'\] cannot be saved in memory: only dense"):
        host.save(1, {"table": torch.eye(2).to_sparse()})


if __name__ == "__main__":
    with memory_hosts(Path(sys.argv[1])) as hosts:
        for case in (
            a_new_optimizer_gets_its_state_and_training_goes_on_bit_for_bit,
            every_kind_of_tensor_comes_back,
            a_sparse_tensor_is_refused_by_name,
        ):
            case(hosts.add())
    print("all cases passed")
