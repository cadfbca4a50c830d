"""From what users write to what the core takes."""

from sliceway.api import job as api_job
from sliceway.api import queue as api_queue
from sliceway.api.durations import parse_duration
from sliceway.api.errors import InputError, quoted
from sliceway.scheduler.model.spec import ExitRule, FailureAction, JobSpec, QueueSpec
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
) -> JobSpec:
    shape = catalogue.shape(spec.accelerator)
    levels = [*catalogue.levels, "domain"]
    if spec.within is not None and spec.within not in levels:
        raise InputError(f"within: unknown level {quoted(spec.within)}; the levels are {', '.join(levels)}")
    if spec.agent == "Disabled" and (spec.spare_slices or (spec.min_slices or spec.slices) < spec.slices):
        raise InputError("spareSlices and minSlices need agent: Enabled, because only an agent can wait idle")
    interval, recovery = spec.checkpoint and spec.checkpoint.interval, spec.recovery
    return JobSpec(
        name=name,
        shape=shape,
        namespace=namespace,
        slices=spec.slices,
        min_slices=spec.min_slices,
        spare_slices=spec.spare_slices,
        within=spec.within,
        constraints=constraints,
        queue=spec.queue,
        priority=priority,
        time_limit=parse_duration(spec.time_limit) if spec.time_limit else None,
        suspend=spec.suspend,
        cancel=spec.cancel,
        ttl=spec.ttl_seconds_after_finished,
        restarts_in_place=spec.agent == "Enabled",
        precompiles=spec.compile is not None,
        compile_timeout=parse_duration(spec.compile.timeout) if spec.compile else 0,
        needs_compile=spec.compile is not None and spec.compile.on_failure == "Fail",
        checkpoints=spec.checkpoint is not None,
        checkpoint_interval="auto" if interval == "auto" else parse_duration(interval) if interval else None,
        shows_progress=spec.agent == "Enabled" and bool(spec.progress and spec.progress.log_pattern),
        max_restarts=recovery.max_restarts,
        start_timeout=parse_duration(recovery.start_timeout),
        hang_timeout=parse_duration(recovery.hang_timeout),
        rules=tuple(map(_rule, recovery.rules)),
        grace=grace,
    )


def _rule(rule: api_job.RecoveryRule) -> ExitRule:
    codes = rule.on_exit_codes
    return ExitRule(FailureAction(rule.action), frozenset(codes.values), negated=codes.operator == "NotIn")


def queue_spec(name: str, spec: api_queue.QueueSpec, catalogue: Catalogue) -> QueueSpec:
    def by_family(chips: dict[str, int]) -> dict[str, int]:
        return {catalogue.family(family).name: count for family, count in chips.items()}

    namespaces = None if spec.namespaces is None else frozenset(spec.namespaces)
    return QueueSpec(name, by_family(spec.quota), by_family(spec.limit), spec.weight, namespaces)
