"""What libtpu is asked to describe. libtpu itself does not run here."""

import os

import pytest
from jax.experimental import topologies

from sliceway.worker.helper.jax import target


# The values are those of MaxText's accelerator_to_spec_map.py.
@pytest.mark.parametrize(
    ("accelerator", "topology", "wrap"),
    [
        ("v5e-64", "8x8", (False, False, False)),
        ("v5e-128", "8x16", (False, True, False)),
        ("v6e-256", "16x16", (True, True, False)),
        ("v4-128", "4x4x4", (True, True, True)),
    ],
)
def test_a_side_wraps_around_where_maxtext_says_so(monkeypatch, accelerator, topology, wrap):
    asked = {}

    def describe(name, platform, **options):
        asked.update(options)
        return topologies.TopologyDescription([])

    monkeypatch.setattr(topologies, "get_topology_desc", describe)
    env = {"SLICEWAY_ACCELERATOR": accelerator, "TPU_TOPOLOGY": topology, "SLICEWAY_NUM_SLICES": "1"}
    monkeypatch.setattr(os, "environ", env)
    target.target_devices()
    assert asked.get("wrap", (False, False, False)) == wrap
