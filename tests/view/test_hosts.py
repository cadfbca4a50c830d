"""The chips that the commands and the dashboard call free are those that the scheduler gives out."""

import random
from dataclasses import replace

import pytest

from sliceway.topology import withheld
from sliceway.topology.catalogue import BUILTIN
from sliceway.topology.constraints import Constraints, Toleration, platform_tolerations
from sliceway.topology.host import Health, Taint
from sliceway.view.domains import group
from sliceway.view.hosts import NodeView, offers
from tests.support.core import Bench, fleet

RESERVED = Taint("reserved", "", "NoSchedule")
CHANGES = [
    *({"health": health} for health in Health),
    {"quarantined_until": 1e9},
    {"foreign_chips": 1},
    {"taints": (RESERVED,)},
    {"taints": (Taint("reserved", "", "PreferNoSchedule"),)},
    *[{}] * 16,
]


def domains_of(hosts, rented=None):
    return group(offers([NodeView(host, "") for host in hosts], BUILTIN, rented or {}, now=0), [])


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("accelerator", ["v5e-16", "v5e-4", "trn2-64", "h100-8"])
def test_the_free_chips_are_those_that_the_smallest_jobs_can_fill(accelerator, seed):
    rng = random.Random(seed)
    hosts = [replace(host, **rng.choice(CHANGES)) for host in fleet(accelerator, 6) if rng.random() > 0.05]
    family = BUILTIN.family(hosts[0].domain.family)
    bench = Bench(hosts)
    for shape in family.shapes[:5]:
        pod = Constraints(tolerations=platform_tolerations(family))
        while bench.submit(f"job-{len(bench.jobs)}", shape.name, constraints=pod).slices:
            pass

    given_out = sum(slice_.chips for job in bench.jobs.values() for slice_ in job.slices)
    assert sum(domain.free_chips for domain in domains_of(hosts)) == given_out


def test_the_rest_of_a_pool_names_the_host_that_strands_it():
    hosts = fleet("v5e-16", 4)
    hosts[1] = replace(hosts[1], health=Health.FAILED)
    hosts[5] = replace(hosts[5], taints=(RESERVED,))
    del hosts[9]

    assert [(each.free_chips, each.stranded) for each in domains_of(hosts)] == [
        (0, "v5e-16-0-1 is failed"),
        (0, "v5e-16-1-1 is tainted"),
        (0, "its domain lacks a host"),
        (16, ""),
    ]


def test_a_repair_can_help_only_a_shape_that_the_domain_could_give():
    hosts = fleet("v5e-16", 1)
    [domain] = domains_of([replace(hosts[0], health=Health.FAILED), *hosts[1:]])
    assert [domain.could_give(BUILTIN.shape(name)) for name in ("v5e-16", "v5e-256")] == [True, False]


def test_a_taint_that_the_controller_tolerates_for_rented_nodes_hides_no_chips():
    hosts = [replace(host, taints=(RESERVED,)) for host in fleet("v5e-16", 1)]
    assert domains_of(hosts, {"v5e": [Toleration("reserved", "Exists")]})[0].free_chips == 16


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1:",
        "1:[]",
        '2:{"foreignChips":1}',
        '1:{"foreignChips":-1}',
        '1:{"x":' + "[" * 4000,
        "1:" + " " * 5000,
    ],
)
def test_an_annotation_that_cannot_be_read_withholds_nothing(text):
    assert withheld.decode(text) == withheld.NOTHING


def test_the_annotation_keeps_its_format():
    said = withheld.Withheld("why", 3)
    assert said.encode() == '1:{"setAside":"why","foreignChips":3}'
    assert withheld.decode(said.encode()) == said
