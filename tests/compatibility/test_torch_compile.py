"""Real torch.compile on CPUs, with a cache and no compile pod."""

import sys

import pytest

from tests.support.cluster import job

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

FLEET = "h100-8=2"
PROGRAM = """
import torch
from torch._dynamo.utils import counters
torch.compile(lambda x: (x.sin() * 2).sum())(torch.ones(8))
print("hits", counters["inductor"]["fxgraph_cache_hit"], "misses", counters["inductor"]["fxgraph_cache_miss"])
"""


def test_a_second_job_compiles_nothing(cluster, tmp_path):
    for name, counts in (("cold", "hits 0 misses 1"), ("warm", "hits 1 misses 0")):
        spec = {"framework": "PyTorch", "compile": {"cacheDir": str(tmp_path)}}
        cluster.apply(job(name, [sys.executable, "-c", PROGRAM], "h100-1", **spec))
        cluster.wait_for_phase(name, "Succeeded", timeout=600)
        assert counts in cluster.logs(cluster.pods(name)[0])
    assert list(tmp_path.glob("default/*/inductor/fxgraph/*"))
