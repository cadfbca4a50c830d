"""From the coordinator's orders to the protobuf messages that agents read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sliceway.render.environment import Gang
from sliceway.render.resolved_job import ResolvedJob
from sliceway.scheduler import JobSpec
from sliceway.scheduler.coordination import orders
from sliceway.topology.host import Host
from sliceway.worker.protocol import coordinator_pb2 as pb


@dataclass(frozen=True, slots=True)
class SliceStart:
    """A worker's Start is these three parts merged, in this order.

    They are kept apart because the job's part can be long: on Neuron it has an entry for every worker.
    """

    job: pb.Start  # one object for all the slices of an attempt
    slice: pb.Start
    own: Sequence[pb.Start]  # one for each worker


class OrderWriter:
    """Adds to one job's orders what the coordinator does not know: variables, patterns and folders."""

    def __init__(
        self, job: ResolvedJob, hosts: Mapping[str, Host], programs: Sequence[pb.Program] = ()
    ) -> None:
        self._job = job
        self._programs = programs
        self._hosts = hosts
        self._log_pattern = (job.spec.progress and job.spec.progress.log_pattern) or ""
        self._folder: pb.CheckpointLayout | None = None
        if (wanted := job.spec.checkpoint) and wanted.dir:
            self._folder = pb.CheckpointLayout(
                dir=wanted.dir, format=wanted.format, committed=wanted.committed
            )
        self._gang: tuple[orders.AttemptLayout, Gang, pb.Start] | None = None
        self._sources: tuple[orders.Sources, pb.Order] | None = None

    def starts(self, order: orders.StartSlice, spec: JobSpec) -> SliceStart:
        gang, for_job = self._gang_of(order.layout)
        index = order.index
        shared = pb.Start(
            attempt=order.layout.attempt,
            env=gang.slice_variables(index),
            first_step_only=True,
            log_pattern=self._log_pattern,
            standby=spec.standby,
        )
        own = []
        for worker in order.workers:
            start = pb.Start(env=gang.worker_variables(index, worker.host_index, worker.worker))
            if worker.reports:
                start.reports = True
            if worker.watches and self._folder:
                start.watch.CopyFrom(self._folder)
            if worker.memory and spec.memory:
                start.memory.CopyFrom(_memory_plan(worker.memory, spec.memory.blocking))
            own.append(start)
        return SliceStart(for_job, shared, own)

    def write(self, order: orders.Order) -> pb.Order:
        """For the orders that are the same for all who get them."""
        match order:
            case orders.Stop():
                return pb.Order(
                    stop=pb.Stop(
                        attempt=order.attempt, grace_seconds=order.grace, dump_stacks=order.dump_stacks
                    )
                )
            case orders.ListCheckpoints():
                return pb.Order(scan=pb.Scan(id=order.request, layout=self._folder))
            case orders.Propose():
                plan = _save_plan(order.plan)
                return pb.Order(
                    propose=pb.Propose(
                        attempt=order.attempt, id=order.proposal, plan=plan, memory=order.memory
                    )
                )
            case orders.Decide():
                return pb.Order(
                    decide=pb.Decide(attempt=order.attempt, proposal=order.proposal, commit=order.commit)
                )
            case orders.Follow():
                return pb.Order(follow=pb.Follow(attempt=order.attempt))
            case orders.Sources():
                return self._sources_order(order)
            case orders.Standby():
                env = self._job.standby_variables(self._job.spec.slices)
                return pb.Order(standby=pb.Standby(env=env, programs=self._programs))
            case orders.Route():
                return pb.Order(route=pb.Route(relay=order.relay))
            case orders.Finish():
                return pb.Order(finish=pb.Finish(exit_code=order.exit_code))
        raise TypeError(f"{type(order).__name__} is not one message")

    def _sources_order(self, order: orders.Sources) -> pb.Order:
        """Neighbours share a long list. As one message, it crosses their relay's stream once."""
        if self._sources is None or self._sources[0] is not order:
            sources = pb.Sources(attempt=order.attempt, sources=_sources(order.sources))
            self._sources = (order, pb.Order(sources=sources))
        return self._sources[1]

    def _gang_of(self, layout: orders.AttemptLayout) -> tuple[Gang, pb.Start]:
        if self._gang is None or self._gang[0] is not layout:
            peers = [
                [self._job.peer(address, self._hosts.get(host)) for host, address in each]
                for each in layout.slices
            ]
            resume = None if layout.resume_step is None else (layout.resume_step, layout.resume_path)
            gang = self._job.gang(layout.attempt, peers, resume)
            self._gang = (layout, gang, pb.Start(env=gang.job_variables, programs=self._programs))
        return self._gang[1:]


def _memory_plan(order: orders.MemoryOrder, blocking: bool) -> pb.MemoryPlan:
    return pb.MemoryPlan(
        plan=_save_plan(order.plan),
        resume=pb.MemoryStep(attempt=order.resume.attempt, step=order.resume.step) if order.resume else None,
        sources=_sources(order.sources),
        local_source=order.local_source,
        keeper=order.keeper,
        same_layout=order.same_layout,
        distrust_own=order.distrust_own,
        blocking=blocking,
    )


def _save_plan(plan: orders.SavePlan) -> pb.SavePlan:
    return pb.SavePlan(step=plan.step, every=plan.every, last=plan.last)


def _sources(sources: Iterable[orders.Source]) -> list[pb.Source]:
    return [pb.Source(address=each.address, shard_set=each.shard_set) for each in sources]
