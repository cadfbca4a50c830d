"""From what users write to what the core takes."""

from typing import Literal

from sliceway.api import job as api_job
from sliceway.api import queue as api_queue
from sliceway.api.durations import parse_duration
from sliceway.api.errors import InputError, quoted
from sliceway.api.quantities import parse_quantity
from sliceway.scheduler.model.resource_quota import QuotaUsage
from sliceway.scheduler.model.spec import ExitRule, FailureAction, JobSpec, MemorySpec, PodNeeds, QueueSpec
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.constraints import Constraints


def job_spec(
    name: str,
    spec: api_job.SchedulingSpec,
    catalogue: Catalogue,
    *,
    priority: int = 0,
    namespace: str = "default",
    constraints: Constraints | None = None,
    grace: float = 30,
    quota_usage: QuotaUsage | None = None,
    preempts: bool = True,
    checkpoint_folder: str = "",
    without_memory: PodNeeds | None = None,
    template: str = "",
) -> JobSpec:
    shape = catalogue.shape(spec.accelerator)
    levels = [*catalogue.levels, "domain"]
    if spec.within is not None and spec.within not in levels:
        raise InputError(f"within: unknown level {quoted(spec.within)}; the levels are {', '.join(levels)}")
    if spec.agent == "Disabled" and (spec.spare_slices or (spec.min_slices or spec.slices) < spec.slices):
        raise InputError("spareSlices and minSlices need agent: Enabled, because only an agent can wait idle")
    checkpoint = spec.checkpoint
    recovery = spec.recovery
    # A scenario need not name a folder, so its `checkpoint` means storage unless it has only `memory`.
    has_storage = checkpoint is not None and bool(
        checkpoint.dir or checkpoint.interval or not checkpoint.memory
    )
    return JobSpec(
        name=name,
        shape=shape,
        namespace=namespace,
        slices=spec.slices,
        min_slices=spec.min_slices,
        spare_slices=spec.spare_slices,
        within=spec.within,
        constraints=constraints,
        quota_usage=quota_usage,
        queue=spec.queue,
        priority=priority,
        preempts=preempts,
        time_limit=parse_duration(spec.time_limit) if spec.time_limit else None,
        after=tuple(dict.fromkeys(spec.after or ())),
        template=template,
        suspend=spec.suspend,
        cancel=spec.cancel,
        ttl=spec.ttl_seconds_after_finished,
        restarts_in_place=spec.agent == "Enabled",
        precompiles=spec.compile is not None and spec.compile.has_pod,
        caches_compiles=spec.compile is not None and not spec.compile.has_pod,
        compile_timeout=parse_duration(spec.compile.timeout) if spec.compile else 0,
        needs_compile=spec.compile is not None and spec.compile.on_failure == "Fail",
        checkpoints=has_storage,
        checkpoint_folder=checkpoint_folder,
        checkpoint_interval=_interval(checkpoint.interval) if checkpoint and has_storage else None,
        memory=_memory(checkpoint.memory) if checkpoint and checkpoint.memory else None,
        without_memory=without_memory,
        standby=recovery.standby,
        shows_progress=spec.agent == "Enabled" and bool(spec.progress and spec.progress.log_pattern),
        max_restarts=recovery.max_restarts,
        start_timeout=parse_duration(recovery.start_timeout),
        hang_timeout=parse_duration(recovery.hang_timeout),
        rules=tuple(map(_rule, recovery.rules)),
        grace=grace,
    )


def _interval(text: str | None) -> float | Literal["auto"] | None:
    if text == "auto":
        return "auto"
    return parse_duration(text) if text else None


def _memory(memory: api_job.SchedulingMemoryCheckpoint) -> MemorySpec:
    return MemorySpec(
        size=parse_quantity(memory.size) // 1000 if memory.size else 0,
        interval=None if memory.steps else _interval(memory.interval or "auto"),
        steps=memory.steps,
        blocking=memory.mode == "Blocking",
    )


def _rule(rule: api_job.RecoveryRule) -> ExitRule:
    codes = rule.on_exit_codes
    return ExitRule(FailureAction(rule.action), frozenset(codes.values), negated=codes.operator == "NotIn")


def queue_spec(name: str, spec: api_queue.QueueSpec, catalogue: Catalogue) -> QueueSpec:
    def by_family(chips: dict[str, int]) -> dict[str, int]:
        return {catalogue.family(family).name: count for family, count in chips.items()}

    namespaces = None if spec.namespaces is None else frozenset(spec.namespaces)
    return QueueSpec(
        name,
        by_family(spec.quota),
        by_family(spec.limit),
        spec.weight,
        namespaces,
        parent=spec.parent,
        lending_limit=by_family(spec.lending_limit or {}),
    )
