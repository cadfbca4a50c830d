"""Random events again, now with an autoscaler that answers as it likes and takes nodes back."""

import os
import random
from dataclasses import replace

import pytest

from sliceway.scheduler import Answer, Method, Policy, QueueSpec
from sliceway.scheduler import events as ev
from tests.scheduler.test_any_order import FAMILIES, SlowBench, disturb_host, disturb_job, submit
from tests.support.core import fleet
from tests.support.renting import domain_of, source

SOURCES = (
    source("spot", "v5e-16", 2, timeout=200),
    source("flex", "v5e-16", 3, Method.PROVISIONING_REQUEST, timeout=300),
    source("servers", "trn2-64", 3, Method.PROVISIONING_REQUEST, timeout=200),
    source("racks", "gb200-24", 2, timeout=200),
    source("hosts", "h100-8", 3, timeout=200),
)


class Cloud:
    def __init__(self, bench, rng):
        self.bench, self.rng = bench, rng
        self.domains = []
        self.made = 1000

    def open_requests(self):
        return [
            (name, each) for name in self.bench.jobs for each in self.bench.core.nodes_wanted(name).requests
        ]

    def grant(self, name, request, whole=True):
        self.made += 1
        hosts = domain_of(request.source, self.made)
        hosts = [replace(host, domain=replace(host.domain, network=(("block", "one"),))) for host in hosts]
        self.domains.append(hosts)
        said = ev.ProviderAnswered(name, request.id, Answer.PROVISIONED, "")
        says = [said] * (request.source.method is Method.PROVISIONING_REQUEST)
        return says + [ev.HostChanged(host) for host in (hosts if whole else hosts[1:])]

    def remove(self, hosts):
        self.domains.remove(hosts)
        self.bench.tell(*(ev.HostRemoved(host.name) for host in hosts))

    def disturb(self):
        rng, roll = self.rng, self.rng.random()
        if roll < 0.1 and self.domains:
            self.remove(rng.choice(self.domains))
        elif roll < 0.2 and self.domains:
            disturb_host(self.bench, rng, rng.choice(rng.choice(self.domains)))
        elif requests := self.open_requests():
            name, request = rng.choice(requests)
            if roll < 0.45:
                self.bench.tell(ev.ProviderAnswered(name, request.id, rng.choice(list(Answer)), "because"))
            else:
                self.bench.pending += self.grant(name, request, whole=roll < 0.9)

    def behave(self):
        """Remove the domains that nobody uses, and answer every request."""
        for hosts in list(self.domains):
            if self.bench.core.chips_in_use(hosts[0].domain.name) is None:
                self.remove(hosts)
        for _ in range(50):
            if requests := self.open_requests():
                self.bench.tell(*self.grant(*requests[0]))


def run(seed):
    rng = random.Random(seed)
    limits = {family: 3 * chips for family, chips in FAMILIES.items()}
    queues = [QueueSpec("a", FAMILIES, limits), QueueSpec("b", FAMILIES, weight=2)]
    if seed % 2:  # under one limit, beside a queue that lends nothing
        keeper = QueueSpec("keeper", FAMILIES, lending_limit=dict.fromkeys(FAMILIES, 0))
        queues = [QueueSpec("top", limit=limits), *(replace(each, parent="top") for each in queues), keeper]
    bench = SlowBench(fleet("v5e-16", 1), queues, policy=Policy(capacity=SOURCES))
    cloud = Cloud(bench, rng)
    for turn in range(300):
        roll, live = rng.random(), [job for job in bench.jobs.values() if not job.finished]
        if roll < 0.08:
            submit(bench, rng, f"job{turn}")
        elif roll < 0.18 and live:
            disturb_job(bench, rng, rng.choice(live))
        elif roll < 0.38:
            cloud.disturb()
        elif roll < 0.4 and not any(job.deleted for job in bench.jobs.values()):
            bench.pending.clear()
            bench.change_leader()
        elif roll < 0.47:
            bench.wait(rng.choice([1, 10, 100]))
        else:
            for _ in range(min(3, len(bench.pending))):
                bench.tell(bench.pending.pop(rng.randrange(len(bench.pending))))
    return bench, cloud


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", "20"))))
def test_every_job_ends_once_the_autoscaler_behaves_and_nothing_stays_asked_for(seed):
    bench, cloud = run(seed)
    bench.listing.clear()
    bench.tell(*(ev.QueueChanged(QueueSpec(name)) for name in ("a", "b", "top")))
    for job in list(bench.jobs.values()):
        bench.tell(*(ev.AgentReconnected(job.id, host) for host in list(job.pods.silent)))
        bench.tell(ev.AdmissionGated(job.id, ""), ev.Edited(job.id, replace(job.spec, suspend=False)))
    for _ in range(200):
        bench.answer_all()
        cloud.behave()
        bench.answer_all()
        for name in bench.running():
            bench.finish(name)
        bench.answer_all()
        if all(job.finished for job in bench.jobs.values()):
            break
        bench.wait(150)
    left = {name: bench.why(name).message for name, job in bench.jobs.items() if not job.finished}
    assert not left
    cloud.behave()
    assert not cloud.domains
    assert not any(bench.state.provisioning.orders.values())
