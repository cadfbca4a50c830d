from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Report(_message.Message):
    __slots__ = ("hello", "state", "progress", "checkpoints", "vote", "timing", "want", "reached")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    VOTE_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    WANT_FIELD_NUMBER: _ClassVar[int]
    REACHED_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    state: State
    progress: Progress
    checkpoints: Checkpoints
    vote: Vote
    timing: Timing
    want: Want
    reached: Reached
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., state: _Optional[_Union[State, _Mapping]] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., checkpoints: _Optional[_Union[Checkpoints, _Mapping]] = ..., vote: _Optional[_Union[Vote, _Mapping]] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ..., want: _Optional[_Union[Want, _Mapping]] = ..., reached: _Optional[_Union[Reached, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("job_uid", "pod", "pod_uid", "worker", "token", "ip", "state", "undecided_proposal", "committed_proposal", "port", "sequence", "takes_programs")
    JOB_UID_FIELD_NUMBER: _ClassVar[int]
    POD_FIELD_NUMBER: _ClassVar[int]
    POD_UID_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    IP_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    UNDECIDED_PROPOSAL_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_PROPOSAL_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TAKES_PROGRAMS_FIELD_NUMBER: _ClassVar[int]
    job_uid: str
    pod: str
    pod_uid: str
    worker: int
    token: str
    ip: str
    state: State
    undecided_proposal: _containers.RepeatedCompositeFieldContainer[Propose]
    committed_proposal: _containers.RepeatedCompositeFieldContainer[Propose]
    port: int
    sequence: int
    takes_programs: bool
    def __init__(self, job_uid: _Optional[str] = ..., pod: _Optional[str] = ..., pod_uid: _Optional[str] = ..., worker: _Optional[int] = ..., token: _Optional[str] = ..., ip: _Optional[str] = ..., state: _Optional[_Union[State, _Mapping]] = ..., undecided_proposal: _Optional[_Iterable[_Union[Propose, _Mapping]]] = ..., committed_proposal: _Optional[_Iterable[_Union[Propose, _Mapping]]] = ..., port: _Optional[int] = ..., sequence: _Optional[int] = ..., takes_programs: _Optional[bool] = ...) -> None: ...

class State(_message.Message):
    __slots__ = ("attempt", "running", "exited", "exit_code", "asked", "exited_at", "output", "stacks", "terminating", "memory", "error", "raised_at", "is_echo")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    EXITED_FIELD_NUMBER: _ClassVar[int]
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    EXITED_AT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    STACKS_FIELD_NUMBER: _ClassVar[int]
    TERMINATING_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    RAISED_AT_FIELD_NUMBER: _ClassVar[int]
    IS_ECHO_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    running: bool
    exited: bool
    exit_code: int
    asked: bool
    exited_at: float
    output: str
    stacks: str
    terminating: bool
    memory: Inventory
    error: str
    raised_at: float
    is_echo: bool
    def __init__(self, attempt: _Optional[int] = ..., running: _Optional[bool] = ..., exited: _Optional[bool] = ..., exit_code: _Optional[int] = ..., asked: _Optional[bool] = ..., exited_at: _Optional[float] = ..., output: _Optional[str] = ..., stacks: _Optional[str] = ..., terminating: _Optional[bool] = ..., memory: _Optional[_Union[Inventory, _Mapping]] = ..., error: _Optional[str] = ..., raised_at: _Optional[float] = ..., is_echo: _Optional[bool] = ...) -> None: ...

class Inventory(_message.Message):
    __slots__ = ("port", "sealed", "kept", "problem", "failure")
    PORT_FIELD_NUMBER: _ClassVar[int]
    SEALED_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    port: int
    sealed: _containers.RepeatedCompositeFieldContainer[Sealed]
    kept: _containers.RepeatedCompositeFieldContainer[Kept]
    problem: str
    failure: str
    def __init__(self, port: _Optional[int] = ..., sealed: _Optional[_Iterable[_Union[Sealed, _Mapping]]] = ..., kept: _Optional[_Iterable[_Union[Kept, _Mapping]]] = ..., problem: _Optional[str] = ..., failure: _Optional[str] = ...) -> None: ...

class Sealed(_message.Message):
    __slots__ = ("attempt", "step", "rank", "world", "shard_set", "checksum", "copies", "has_local")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    WORLD_FIELD_NUMBER: _ClassVar[int]
    SHARD_SET_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    COPIES_FIELD_NUMBER: _ClassVar[int]
    HAS_LOCAL_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    step: int
    rank: int
    world: int
    shard_set: str
    checksum: str
    copies: int
    has_local: bool
    def __init__(self, attempt: _Optional[int] = ..., step: _Optional[int] = ..., rank: _Optional[int] = ..., world: _Optional[int] = ..., shard_set: _Optional[str] = ..., checksum: _Optional[str] = ..., copies: _Optional[int] = ..., has_local: _Optional[bool] = ...) -> None: ...

class Kept(_message.Message):
    __slots__ = ("attempt", "step", "rank")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    step: int
    rank: int
    def __init__(self, attempt: _Optional[int] = ..., step: _Optional[int] = ..., rank: _Optional[int] = ...) -> None: ...

class Want(_message.Message):
    __slots__ = ("attempt",)
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    def __init__(self, attempt: _Optional[int] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("attempt", "step", "own_seconds")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    OWN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    step: int
    own_seconds: float
    def __init__(self, attempt: _Optional[int] = ..., step: _Optional[int] = ..., own_seconds: _Optional[float] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("attempt", "step", "step_seconds", "can_save", "save_seconds", "memory_step", "memory_seconds", "can_park")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STEP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CAN_SAVE_FIELD_NUMBER: _ClassVar[int]
    SAVE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_STEP_FIELD_NUMBER: _ClassVar[int]
    MEMORY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CAN_PARK_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    step: int
    step_seconds: float
    can_save: bool
    save_seconds: float
    memory_step: int
    memory_seconds: float
    can_park: bool
    def __init__(self, attempt: _Optional[int] = ..., step: _Optional[int] = ..., step_seconds: _Optional[float] = ..., can_save: _Optional[bool] = ..., save_seconds: _Optional[float] = ..., memory_step: _Optional[int] = ..., memory_seconds: _Optional[float] = ..., can_park: _Optional[bool] = ...) -> None: ...

class Checkpoints(_message.Message):
    __slots__ = ("attempt", "scan", "known", "committed", "problem", "trouble")
    class Trouble(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NONE: _ClassVar[Checkpoints.Trouble]
        UNREADABLE: _ClassVar[Checkpoints.Trouble]
        MISSING: _ClassVar[Checkpoints.Trouble]
        NO_DRIVER: _ClassVar[Checkpoints.Trouble]
        UNRECOGNISED: _ClassVar[Checkpoints.Trouble]
        UNSTATED: _ClassVar[Checkpoints.Trouble]
        NO_ANSWER: _ClassVar[Checkpoints.Trouble]
    NONE: Checkpoints.Trouble
    UNREADABLE: Checkpoints.Trouble
    MISSING: Checkpoints.Trouble
    NO_DRIVER: Checkpoints.Trouble
    UNRECOGNISED: Checkpoints.Trouble
    UNSTATED: Checkpoints.Trouble
    NO_ANSWER: Checkpoints.Trouble
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    SCAN_FIELD_NUMBER: _ClassVar[int]
    KNOWN_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    TROUBLE_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    scan: int
    known: bool
    committed: _containers.RepeatedCompositeFieldContainer[Checkpoint]
    problem: str
    trouble: Checkpoints.Trouble
    def __init__(self, attempt: _Optional[int] = ..., scan: _Optional[int] = ..., known: _Optional[bool] = ..., committed: _Optional[_Iterable[_Union[Checkpoint, _Mapping]]] = ..., problem: _Optional[str] = ..., trouble: _Optional[_Union[Checkpoints.Trouble, str]] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("step", "path")
    STEP_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    step: int
    path: str
    def __init__(self, step: _Optional[int] = ..., path: _Optional[str] = ...) -> None: ...

class Vote(_message.Message):
    __slots__ = ("attempt", "proposal", "accepted")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    PROPOSAL_FIELD_NUMBER: _ClassVar[int]
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    proposal: int
    accepted: bool
    def __init__(self, attempt: _Optional[int] = ..., proposal: _Optional[int] = ..., accepted: _Optional[bool] = ...) -> None: ...

class Order(_message.Message):
    __slots__ = ("start", "stop", "scan", "propose", "decide", "finish", "follow", "sources", "standby", "route", "uplink")
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    SCAN_FIELD_NUMBER: _ClassVar[int]
    PROPOSE_FIELD_NUMBER: _ClassVar[int]
    DECIDE_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    STANDBY_FIELD_NUMBER: _ClassVar[int]
    ROUTE_FIELD_NUMBER: _ClassVar[int]
    UPLINK_FIELD_NUMBER: _ClassVar[int]
    start: Start
    stop: Stop
    scan: Scan
    propose: Propose
    decide: Decide
    finish: Finish
    follow: Follow
    sources: Sources
    standby: Standby
    route: Route
    uplink: Uplink
    def __init__(self, start: _Optional[_Union[Start, _Mapping]] = ..., stop: _Optional[_Union[Stop, _Mapping]] = ..., scan: _Optional[_Union[Scan, _Mapping]] = ..., propose: _Optional[_Union[Propose, _Mapping]] = ..., decide: _Optional[_Union[Decide, _Mapping]] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ..., follow: _Optional[_Union[Follow, _Mapping]] = ..., sources: _Optional[_Union[Sources, _Mapping]] = ..., standby: _Optional[_Union[Standby, _Mapping]] = ..., route: _Optional[_Union[Route, _Mapping]] = ..., uplink: _Optional[_Union[Uplink, _Mapping]] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("attempt", "env", "reports", "log_pattern", "watch", "plan", "first_step_only", "memory", "standby", "programs")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    REPORTS_FIELD_NUMBER: _ClassVar[int]
    LOG_PATTERN_FIELD_NUMBER: _ClassVar[int]
    WATCH_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEP_ONLY_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    STANDBY_FIELD_NUMBER: _ClassVar[int]
    PROGRAMS_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    env: _containers.ScalarMap[str, str]
    reports: bool
    log_pattern: str
    watch: CheckpointLayout
    plan: SavePlan
    first_step_only: bool
    memory: MemoryPlan
    standby: bool
    programs: _containers.RepeatedCompositeFieldContainer[Program]
    def __init__(self, attempt: _Optional[int] = ..., env: _Optional[_Mapping[str, str]] = ..., reports: _Optional[bool] = ..., log_pattern: _Optional[str] = ..., watch: _Optional[_Union[CheckpointLayout, _Mapping]] = ..., plan: _Optional[_Union[SavePlan, _Mapping]] = ..., first_step_only: _Optional[bool] = ..., memory: _Optional[_Union[MemoryPlan, _Mapping]] = ..., standby: _Optional[bool] = ..., programs: _Optional[_Iterable[_Union[Program, _Mapping]]] = ...) -> None: ...

class Program(_message.Message):
    __slots__ = ("command", "env", "unset")
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    UNSET_FIELD_NUMBER: _ClassVar[int]
    command: _containers.RepeatedScalarFieldContainer[str]
    env: _containers.RepeatedCompositeFieldContainer[Variable]
    unset: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, command: _Optional[_Iterable[str]] = ..., env: _Optional[_Iterable[_Union[Variable, _Mapping]]] = ..., unset: _Optional[_Iterable[str]] = ...) -> None: ...

class Variable(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: str
    def __init__(self, name: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...

class Follow(_message.Message):
    __slots__ = ("attempt",)
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    def __init__(self, attempt: _Optional[int] = ...) -> None: ...

class Standby(_message.Message):
    __slots__ = ("env", "programs")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ENV_FIELD_NUMBER: _ClassVar[int]
    PROGRAMS_FIELD_NUMBER: _ClassVar[int]
    env: _containers.ScalarMap[str, str]
    programs: _containers.RepeatedCompositeFieldContainer[Program]
    def __init__(self, env: _Optional[_Mapping[str, str]] = ..., programs: _Optional[_Iterable[_Union[Program, _Mapping]]] = ...) -> None: ...

class MemoryPlan(_message.Message):
    __slots__ = ("plan", "resume", "sources", "local_source", "keeper", "same_layout", "distrust_own", "blocking")
    PLAN_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    LOCAL_SOURCE_FIELD_NUMBER: _ClassVar[int]
    KEEPER_FIELD_NUMBER: _ClassVar[int]
    SAME_LAYOUT_FIELD_NUMBER: _ClassVar[int]
    DISTRUST_OWN_FIELD_NUMBER: _ClassVar[int]
    BLOCKING_FIELD_NUMBER: _ClassVar[int]
    plan: SavePlan
    resume: MemoryStep
    sources: _containers.RepeatedCompositeFieldContainer[Source]
    local_source: str
    keeper: str
    same_layout: bool
    distrust_own: bool
    blocking: bool
    def __init__(self, plan: _Optional[_Union[SavePlan, _Mapping]] = ..., resume: _Optional[_Union[MemoryStep, _Mapping]] = ..., sources: _Optional[_Iterable[_Union[Source, _Mapping]]] = ..., local_source: _Optional[str] = ..., keeper: _Optional[str] = ..., same_layout: _Optional[bool] = ..., distrust_own: _Optional[bool] = ..., blocking: _Optional[bool] = ...) -> None: ...

class MemoryStep(_message.Message):
    __slots__ = ("attempt", "step")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    step: int
    def __init__(self, attempt: _Optional[int] = ..., step: _Optional[int] = ...) -> None: ...

class Source(_message.Message):
    __slots__ = ("address", "shard_set")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    SHARD_SET_FIELD_NUMBER: _ClassVar[int]
    address: str
    shard_set: str
    def __init__(self, address: _Optional[str] = ..., shard_set: _Optional[str] = ...) -> None: ...

class Sources(_message.Message):
    __slots__ = ("attempt", "sources")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    sources: _containers.RepeatedCompositeFieldContainer[Source]
    def __init__(self, attempt: _Optional[int] = ..., sources: _Optional[_Iterable[_Union[Source, _Mapping]]] = ...) -> None: ...

class Stop(_message.Message):
    __slots__ = ("attempt", "grace_seconds", "dump_stacks")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    GRACE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DUMP_STACKS_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    grace_seconds: float
    dump_stacks: bool
    def __init__(self, attempt: _Optional[int] = ..., grace_seconds: _Optional[float] = ..., dump_stacks: _Optional[bool] = ...) -> None: ...

class CheckpointLayout(_message.Message):
    __slots__ = ("dir", "format", "committed")
    DIR_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    dir: str
    format: str
    committed: str
    def __init__(self, dir: _Optional[str] = ..., format: _Optional[str] = ..., committed: _Optional[str] = ...) -> None: ...

class Scan(_message.Message):
    __slots__ = ("id", "layout")
    ID_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    id: int
    layout: CheckpointLayout
    def __init__(self, id: _Optional[int] = ..., layout: _Optional[_Union[CheckpointLayout, _Mapping]] = ...) -> None: ...

class Propose(_message.Message):
    __slots__ = ("attempt", "id", "plan", "memory")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    id: int
    plan: SavePlan
    memory: bool
    def __init__(self, attempt: _Optional[int] = ..., id: _Optional[int] = ..., plan: _Optional[_Union[SavePlan, _Mapping]] = ..., memory: _Optional[bool] = ...) -> None: ...

class Decide(_message.Message):
    __slots__ = ("attempt", "proposal", "commit")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    PROPOSAL_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    proposal: int
    commit: bool
    def __init__(self, attempt: _Optional[int] = ..., proposal: _Optional[int] = ..., commit: _Optional[bool] = ...) -> None: ...

class SavePlan(_message.Message):
    __slots__ = ("step", "every", "last")
    STEP_FIELD_NUMBER: _ClassVar[int]
    EVERY_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    step: int
    every: int
    last: bool
    def __init__(self, step: _Optional[int] = ..., every: _Optional[int] = ..., last: _Optional[bool] = ...) -> None: ...

class Finish(_message.Message):
    __slots__ = ("exit_code",)
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    exit_code: int
    def __init__(self, exit_code: _Optional[int] = ...) -> None: ...

class Route(_message.Message):
    __slots__ = ("relay",)
    RELAY_FIELD_NUMBER: _ClassVar[int]
    relay: str
    def __init__(self, relay: _Optional[str] = ...) -> None: ...

class Uplink(_message.Message):
    __slots__ = ("connected", "probe")
    CONNECTED_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    connected: bool
    probe: bool
    def __init__(self, connected: _Optional[bool] = ..., probe: _Optional[bool] = ...) -> None: ...

class Reached(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RelayReports(_message.Message):
    __slots__ = ("reports",)
    REPORTS_FIELD_NUMBER: _ClassVar[int]
    reports: _containers.RepeatedCompositeFieldContainer[MergedReport]
    def __init__(self, reports: _Optional[_Iterable[_Union[MergedReport, _Mapping]]] = ...) -> None: ...

class MergedReport(_message.Message):
    __slots__ = ("members", "report")
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedScalarFieldContainer[int]
    report: Report
    def __init__(self, members: _Optional[_Iterable[int]] = ..., report: _Optional[_Union[Report, _Mapping]] = ...) -> None: ...

class RelayOrders(_message.Message):
    __slots__ = ("orders", "common")
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    COMMON_FIELD_NUMBER: _ClassVar[int]
    orders: _containers.RepeatedCompositeFieldContainer[MulticastOrder]
    common: Start
    def __init__(self, orders: _Optional[_Iterable[_Union[MulticastOrder, _Mapping]]] = ..., common: _Optional[_Union[Start, _Mapping]] = ...) -> None: ...

class MulticastOrder(_message.Message):
    __slots__ = ("members", "order", "own")
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    OWN_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedScalarFieldContainer[int]
    order: Order
    own: _containers.RepeatedCompositeFieldContainer[Start]
    def __init__(self, members: _Optional[_Iterable[int]] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., own: _Optional[_Iterable[_Union[Start, _Mapping]]] = ...) -> None: ...
