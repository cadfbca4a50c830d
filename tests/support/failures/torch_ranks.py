"""Rank 3 of 4 raises. Rank 2 ignores SIGTERM, so their torchrun is the last to exit."""

import logging
import signal
import time

import torch
import torch.distributed as dist

try:
    raise OSError("a harmless download error")
except OSError:
    logging.exception("will try again")

dist.init_process_group("gloo")
others = dist.new_group([0, 1, 3])
if dist.get_rank() == 2:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
dist.barrier()
if dist.get_rank() == 2:
    time.sleep(1000)
if dist.get_rank() == 3:
    raise ValueError("the loss is nan")
dist.all_reduce(torch.ones(1), group=others)
