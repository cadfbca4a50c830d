"""A copy of what the core knows at one moment, from which a forecast can start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from sliceway.scheduler import events as ev
from sliceway.scheduler.model.replica import ReplicaStage
from sliceway.scheduler.model.spec import JobSpec, QueueSpec, Settings
from sliceway.scheduler.persistence import convert
from sliceway.scheduler.persistence.schema import Record
from sliceway.scheduler.policy import Policy
from sliceway.scheduler.state import State
from sliceway.topology.host import Host


@dataclass(frozen=True, slots=True, kw_only=True)
class Present:
    """What a new leader would be told, in this order."""

    now: float
    settings: Settings
    policy: Policy
    hosts: Sequence[Host]
    queues: Sequence[QueueSpec]
    records: Sequence[tuple[str, JobSpec, Record]]
    events: Sequence[ev.Event]  # ResourceQuotas, past use, replicas, holds, and jobs that need no record


def copy_of(state: State) -> Present:
    """The copy shares nothing that the core will change."""
    events: list[ev.Event] = [
        # A quota's status would go on counting the pods of jobs that the forecast has ended.
        ev.ResourceQuotasChanged(namespace, tuple(replace(each, used={}) for each in quotas))
        for namespace, quotas in state.resource_quotas.by_namespace().items()
    ]
    if past_use := state.quotas.past_use:
        events += [ev.PastUseRestored(queue, past_use.of(queue)) for queue in past_use.queues()]
    for replica in state.serving.replicas.values():
        if not replica.is_stopping:
            hosts = replica.slices[0].hosts if replica.stage is ReplicaStage.BOUND else ()
            events.append(
                ev.ReplicaChanged(replica.id, replica.spec, replica.hold, replica.submitted_at, hosts)
            )
    records = []
    for job in sorted(state.census().unfinished.values(), key=lambda each: each.arrival):
        if job.started_at is None and not job.owned:
            spec = replace(job.spec, after=job.awaited) if job.spec.after else job.spec
            events.append(ev.Submitted(job.id, spec, job.hold, job.submitted_at))
            continue
        written = msgspec.json.encode(convert.to_record(job, epoch=0))
        records.append((job.id, job.spec, msgspec.json.decode(written, type=Record)))
        if job.hold:
            events.append(ev.AdmissionGated(job.id, job.hold))
    return Present(
        now=state.now,
        settings=state.settings,
        policy=state.policy,
        hosts=list(state.fleet.hosts.values()),
        queues=list(state.quotas.queues.values()),
        records=records,
        events=events,
    )
