"""The scenario file's schema. Durations become seconds here."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from sliceway.api.durations import parse_duration
from sliceway.api.errors import InputError, quoted
from sliceway.api.job import SchedulingSpec
from sliceway.api.model import Model, StatusModel
from sliceway.api.names import DEFAULT_QUEUE
from sliceway.api.queue import FairShare, QueueSpec
from sliceway.simulations.traces.csv_table import UNITS
from sliceway.topology.catalogue import CatalogueExtension
from sliceway.topology.shape import Carve

MAX_HOSTS = 500_000
MAX_REPLICAS = 100_000
DEFAULT_REPAIR = 4 * 3600.0
_STALL_SHARE = 0.04  # of a copy to memory: the part that holds up training when the rest overlaps a step


def _seconds(value: object) -> float:
    if not isinstance(value, str | int | float):
        raise ValueError("needs a duration, such as 90s, 1h30m or 30d")
    try:
        return parse_duration(str(value))
    except InputError as error:
        raise ValueError(str(error)) from None


def _unit(value: object) -> float:
    if str(value).lower() not in UNITS:
        raise ValueError(f"{quoted(value)} is not a unit of time; write ms, seconds, minutes, hours or days")
    return UNITS[str(value).lower()]


def _text(value: object) -> object:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


Seconds = Annotated[float, BeforeValidator(_seconds)]
_Unit = Annotated[float, BeforeValidator(_unit)]
_Name = Annotated[str, Field(min_length=1, max_length=320), BeforeValidator(_text)]
_File = Annotated[str, Field(min_length=1, max_length=4096)]
_Index = Annotated[int, Field(ge=0)]
_Replicas = Annotated[int, Field(ge=0, le=MAX_REPLICAS)]
_Priority = Annotated[int, Field(ge=-(2**31), lt=2**31)]


class OnDemand(Model):
    """Further domains that an autoscaler adds when a job asks for them."""

    max: int = Field(ge=1, le=MAX_HOSTS)
    delay: Seconds = 600  # from the request until the hosts are ready
    idle: Seconds = 600  # how long an unused domain stays, and is paid for


class Domains(Model):
    """One entry of `fleet`: a number of like domains."""

    domain: str
    count: int = Field(1, ge=0, le=MAX_HOSTS)
    per_block: int | None = Field(None, ge=1)
    carve: Carve | None = None
    ends_at: Seconds | None = None  # when its hosts are taken away, which is known from the start
    on_demand: OnDemand | None = None

    @model_validator(mode="after")
    def _has_domains(self) -> Self:
        if not self.most:
            raise ValueError("count must be at least 1, unless there is onDemand")
        if self.on_demand and self.ends_at is not None:
            raise ValueError("takes endsAt or onDemand, not both")
        return self

    @property
    def most(self) -> int:
        return self.count + (self.on_demand.max if self.on_demand else 0)


class Queue(QueueSpec):
    name: _Name


class Training(Model):
    """Work at six floating-point operations for each parameter and token."""

    parameters: float = Field(ge=1, le=1e18)
    tokens: float = Field(ge=1, le=1e21)
    mfu: float = Field(ge=1e-6, le=1)


class JobEntry(Model):
    """One entry of `jobs`."""

    name: _Name
    namespace: _Name = "default"
    submit_at: Seconds = 0
    running: bool = False  # it trains already, so it pays for no start if it is placed at once
    work: Training | float | None = None  # None: it runs until the scenario ends
    priority: _Priority | None = None
    spec: SchedulingSpec

    @field_validator("work", mode="plain")
    @classmethod
    def _duration_or_training(cls, work: object) -> Training | float | None:
        if work is None:
            return None
        return Training.model_validate(work) if isinstance(work, dict) else _seconds(work)


class JobMetadata(StatusModel):
    name: _Name | None = None
    namespace: _Name | None = None


class JobManifest(StatusModel):
    """The parts of a MultisliceJob that a job's `file` contributes."""

    metadata: JobMetadata = JobMetadata()
    spec: SchedulingSpec


class TraceColumns(Model):
    """The column, or product of columns, that gives each field of a traced job."""

    name: _Name | None = None
    submit_at: _Name | None = None
    work: _Name | None = None
    start: _Name | None = None
    end: _Name | None = None
    chips: _Name | None = None
    priority: _Name | None = None
    queue: _Name | None = None
    time_limit: _Name | None = None


class Trace(Model):
    file: _File
    accelerator: str
    columns: TraceColumns = TraceColumns()
    unit: _Unit | None = None
    spec: dict[str, Any] = Field({})  # what all its jobs share, such as a checkpoint interval


class ReplicaCount(Model):
    """From `at` on, a service asks for this many replicas."""

    at: Seconds
    count: _Replicas


class RequestTrace(Model):
    """A file with one row for each request, and the autoscaler that turns it into counts of replicas."""

    file: _File
    requests_per_second: float = Field(gt=0, le=1e9)  # that one replica serves
    column: _Name | None = None  # of the requests' times
    unit: _Unit | None = None
    window: Seconds = Field(60, ge=1)  # the count follows the rate of requests over this long
    scale_down_after: Seconds = 300
    min_replicas: _Replicas = 1


class ServiceEntry(Model):
    """One entry of `services`. Each replica is one slice."""

    name: _Name
    namespace: _Name = "default"
    queue: _Name = DEFAULT_QUEUE
    accelerator: str
    priority: _Priority = 0
    replicas: list[ReplicaCount] | None = Field(None, min_length=1)
    trace: RequestTrace | None = None

    @field_validator("replicas", mode="before")
    @classmethod
    def _a_number_holds_throughout(cls, replicas: object) -> object:
        return [{"at": "0s", "count": replicas}] if isinstance(replicas, int) else replicas

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.replicas is None) == (self.trace is None):
            raise ValueError("needs either replicas or trace")
        return self


class BadHosts(Model):
    share: float = Field(ge=0, le=1)
    factor: float = Field(ge=1, le=1e6)


class Failures(Model):
    """Host faults: random ones at a rate, or those of a trace."""

    per_thousand_host_days: float | None = Field(None, ge=0, le=1e9)
    repair: Seconds = DEFAULT_REPAIR
    burst: float = Field(1, ge=1, le=10_000)
    bad_hosts: BadHosts | None = None
    trace: _File | None = None
    unit: _Unit | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.per_thousand_host_days is None) == (self.trace is None):
            raise ValueError("needs either perThousandHostDays or trace")
        if self.trace is not None and (self.burst != 1 or self.bad_hosts):
            raise ValueError("burst and badHosts shape random faults, so they cannot go with a trace")
        return self


class Target(Model):
    """One of the hosts that a job has at that moment."""

    job: _Name
    slice: _Index = 0
    host: _Index = 0


class Crash(Target):
    exit_code: int = Field(1, ge=1, le=255)


class ScriptedEvent(Model):
    """One entry of `events`: something that happens to a job at a given time."""

    at: Seconds
    fail: Target | None = None
    notice: Target | None = None
    crash: Crash | None = None
    hang: Target | None = None
    repair: Seconds | None = None
    warning: Seconds = 600  # from a notice until its host goes down

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if len(self._targets()) != 1:
            raise ValueError("needs exactly one of fail, notice, crash and hang")
        if self.repair is not None and not (self.fail or self.notice):
            raise ValueError("repair goes only with fail or notice")
        if "warning" in self.model_fields_set and not self.notice:
            raise ValueError("warning goes only with notice")
        return self

    @property
    def kind(self) -> str:
        return next(iter(self._targets()))

    @property
    def target(self) -> Target:
        return self._targets()[self.kind]

    def _targets(self) -> dict[str, Target]:
        kinds = {"fail": self.fail, "notice": self.notice, "crash": self.crash, "hang": self.hang}
        return {kind: target for kind, target in kinds.items() if target}


class Costs(Model):
    """What any job pays. docs/simulation.md says when."""

    detect: Seconds = 10
    pod_start: Seconds = 60
    worker_start: Seconds = 30
    compile: Seconds = 300
    restore: Seconds = 60
    checkpoint: Seconds = 5


class CostsWithMemory(Costs):
    """Adds what only jobs with in-memory checkpoints or standby pay."""

    memory_save: Seconds = 0.5
    memory_stall: Seconds = 0.02
    memory_restore: Seconds = 5
    standby_start: Seconds = 15
    step: Seconds = 15

    @model_validator(mode="before")
    @classmethod
    def _stall_follows_the_copy(cls, data: object) -> object:
        """Both grow with the size of the state, so the stall keeps its share unless it is given."""
        if not isinstance(data, dict) or "memoryStall" in data or "memorySave" not in data:
            return data
        try:
            copy = _seconds(data["memorySave"])
        except ValueError:
            return data  # the field's own check reports it
        return {**data, "memoryStall": f"{copy * _STALL_SHARE:.6f}s"}


class ScenarioFile(CatalogueExtension):
    """A scenario as it is written."""

    version: int = 1
    description: str = ""
    duration: Seconds | None = Field(None, gt=0)
    seed: int = Field(1, ge=-(2**62), le=2**62)
    fleet: list[Domains] = Field(min_length=1)
    queues: list[Queue] = Field([])
    jobs: list[JobEntry] = Field([])
    trace: Trace | None = None
    services: list[ServiceEntry] = Field([])
    defragment: bool = False
    fair_share: FairShare | None = None
    failures: Failures | None = None
    events: list[ScriptedEvent] = Field([])
    costs: CostsWithMemory = CostsWithMemory()

    @field_validator("version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version != 1:
            raise ValueError("must be 1, the only version that this release reads")
        return version

    @model_validator(mode="before")
    @classmethod
    def _empty_sections_are_absent(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}
