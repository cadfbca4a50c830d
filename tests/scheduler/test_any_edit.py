"""The random runs of `test_any_order`, with edits of templates and sizes among the events."""

import os
from dataclasses import replace

import pytest

from sliceway.scheduler import events as ev
from tests.scheduler import test_any_order as any_order

SEEDS = int(os.environ.get("PROPERTY_SEEDS", 8))
disturb_job = any_order.disturb_job


def edit_or_disturb(bench, rng, job):
    if rng.random() < 0.4:
        disturb_job(bench, rng, job)
        return
    slices = rng.randint(1, 4)
    sizes = {"slices": slices, "min_slices": None}
    if job.spec.restarts_in_place:
        sizes |= {
            "min_slices": rng.choice([None, rng.randint(1, slices)]),
            "spare_slices": rng.choice([0, 0, 1]),
        }
    template = {"template": rng.choice("abc")}
    spec = replace(job.spec, **rng.choice([sizes, template, sizes | template, {}]))
    events = [ev.Revising(job.id), ev.RevisionRefused(job.id, "no")]
    events += [ev.Revised(job.id, spec, keeps_pods=rng.random() < 0.6)] * 6
    events += [ev.OldAgentSeen(job.id, each.id) for each in job.slices[:1]]
    if size := job.compiling[1].size:
        events.append(ev.Compiled(job.id, size, "an error"))
    bench.tell(rng.choice(events))


@pytest.mark.parametrize("mixed", [False, True])
def test_the_invariants_hold_and_every_job_that_fits_ends(monkeypatch, mixed):
    monkeypatch.setattr(any_order, "disturb_job", edit_or_disturb)
    revisions = 0
    for seed in range(SEEDS):
        print("seed", seed)
        bench, hosts = any_order.run(seed, mixed)
        revisions += sum(job.revision.number - 1 for job in bench.jobs.values())
        bench.tell(
            *(ev.RevisionRefused(job.id, "no") for job in bench.jobs.values() if job.edit and seed % 2)
        )
        for job in list(bench.jobs.values()):
            if job.edit and job.edit.spec.revision == job.spec.revision:
                bench.tell(ev.Revised(job.id, job.spec))
        any_order.let_every_job_end(bench, hosts)
        left = {name: bench.why(name).reason for name, job in bench.jobs.items() if not job.finished}
        assert set(left.values()) <= {"DoesNotFit"}, left
        assert not any(domain.slices for domain in bench.state.fleet.domains.values())
    assert revisions > SEEDS
