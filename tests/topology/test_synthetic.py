import re
from dataclasses import replace

import pytest

from sliceway.api.errors import InputError
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.labels import read_host
from sliceway.topology.shape import Carve
from sliceway.topology.synthetic import FleetEntry, parse_fleet, synthetic_hosts, synthetic_nodes

NAMES = "v4-4x4x8 v5e-1 v5e-8 v5e-8t v5p-8 v6e-16 tpu7x-2x2x2 trn1-16 trn2-16 trn2-32 trn2-64"
NAMES += " inf2-1 inf2-6 inf2-12 h100-1 h100-3 h100-8 gb200-4 gb200-72 cpu-3"


@pytest.mark.parametrize("name", NAMES.split())
def test_the_simulators_hosts_are_those_read_from_the_dev_clusters_nodes(name):
    shape = BUILTIN.shape(name)

    read = [read_host(facts) for facts in synthetic_nodes([FleetEntry(shape, 34, first=2)])]

    bare = [replace(host, labels={}, taints=(), available=None) for host in read]
    assert bare == synthetic_hosts(shape, 34, first=2)


def test_names_are_dns_labels_that_sort_in_order():
    names = [facts.name for facts in synthetic_nodes(parse_fleet("v5e-64=12"))]

    assert names == sorted(set(names))
    assert all(re.fullmatch(r"[a-z][-a-z0-9]{0,61}[0-9]", name) for name in names)


def test_two_entries_of_one_accelerator_are_numbered_on():
    nodes = synthetic_nodes(parse_fleet("v5e-8=1, cpu-2, V5litepod-8 = 1,"))
    expected = ["v5e-8-0-0", "v5e-8-0-1", "cpu-2-0-0", "cpu-2-0-1", "v5e-8-1-0", "v5e-8-1-1"]
    assert [facts.name for facts in nodes] == expected


def test_domains_fill_one_block_after_another():
    blocks = [host.domain.level("block") for host in synthetic_hosts(BUILTIN.shape("h100-8"), 5, per_block=2)]
    assert blocks == [f"h100-8-block-{first}" for first in (0, 0, 2, 2, 4)]


def test_hosts_of_a_pod_cut_into_cubes_have_positions_and_share_their_domain():
    hosts = synthetic_hosts(BUILTIN.shape("v4-4x4x8"), 1, carve=Carve.CUBES)

    assert [host.position for host in hosts] == list(range(32))
    assert {(id(host.domain), host.domain.carve) for host in hosts} == {(id(hosts[0].domain), Carve.CUBES)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("v5e-16=0", "at least 1"),
        ("v5e-16=three", "at least 1"),
        ("v5e-17=1", "nearest: v5e-16"),
        ("v5e-256=1000000000", "more than the limit"),
    ],
)
def test_a_wrong_fleet_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_fleet(text)
