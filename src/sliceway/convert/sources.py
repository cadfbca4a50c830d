"""The fields of jobs and pods that conversion reads. Any others are kept, to be reported."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from sliceway.api.job import MAX_SLICES
from sliceway.api.model import Model


def _text(value: object) -> object:
    """Accepts a number or a boolean that was written without quotes where a string belongs."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int) else value


Text = Annotated[str, BeforeValidator(_text)]
_Count = Annotated[int, Field(ge=0, le=MAX_SLICES)]
_Seconds = Annotated[int, Field(ge=0, lt=2**31)]


class OpenModel(Model):
    """A model that keeps unknown keys, so that the conversion can report them."""

    model_config = ConfigDict(extra="allow", populate_by_name=False)

    def unread(self) -> Iterator[str]:
        """The keys that were given a value and that conversion knows nothing of."""
        return (
            key
            for key, value in (self.model_extra or {}).items()
            if value is not False and value not in ("", [], {})
        )


class Metadata(OpenModel):
    name: Text = ""
    generate_name: str = ""
    namespace: Text = ""
    labels: dict[str, Text] = Field({})
    annotations: dict[str, Text] = Field({})


class FieldRef(OpenModel):
    field_path: str


class FieldSource(OpenModel):
    field_ref: FieldRef | None = None


class Variable(OpenModel):
    name: str
    value: str = ""
    value_from: FieldSource | None = None


class Resources(OpenModel):
    requests: dict[str, str | float] = Field({})
    limits: dict[str, str | float] = Field({})


class Mount(OpenModel):
    name: str
    mount_path: str


class Container(OpenModel):
    name: str
    image: str = ""
    command: list[str] = Field([])
    args: list[str] = Field([])
    env: list[Variable] = Field([])
    env_from: list[dict[str, Any]] = Field([])
    resources: Resources = Resources()
    volume_mounts: list[Mount] = Field([])


class Volume(OpenModel):
    name: str


class PodSpec(OpenModel):
    containers: list[Container] = Field(min_length=1)
    init_containers: list[Container] = Field([])
    node_selector: dict[str, str] = Field({})
    affinity: dict[str, dict[str, Any]] = Field({})
    volumes: list[Volume] = Field([])
    active_deadline_seconds: _Seconds | None = None
    subdomain: Text = ""


class PodTemplate(OpenModel):
    metadata: Metadata = Metadata()
    spec: PodSpec


class OnExitCodes(OpenModel):
    container_name: str = ""
    operator: Literal["In", "NotIn"]
    values: list[int]


class PodFailureRule(OpenModel):
    action: Literal["FailJob", "FailIndex", "Ignore", "Count"]
    on_exit_codes: OnExitCodes | None = None
    on_pod_conditions: list[dict[str, Any]] = Field([])


class PodFailurePolicy(OpenModel):
    rules: list[PodFailureRule] = Field([])


class JobSpec(OpenModel):
    parallelism: _Count = 1
    completions: _Count | None = None
    backoff_limit: _Seconds = 6
    active_deadline_seconds: _Seconds | None = None
    pod_failure_policy: PodFailurePolicy = PodFailurePolicy()
    template: PodTemplate
    # A gang is indexed, and replaces a pod only once it has gone.
    completion_mode: str = ""
    pod_replacement_policy: str = ""

    @property
    def pods(self) -> int:
        """How many run at once."""
        return self.parallelism if self.completions is None else min(self.parallelism, self.completions)


class IndexedJobSpec(JobSpec):
    suspend: bool = False
    ttl_seconds_after_finished: _Seconds | None = None
    selector: dict[str, Any] = Field({})  # how the Job found its own pods


class IndexedJob(OpenModel):
    metadata: Metadata
    spec: IndexedJobSpec


class JobTemplate(OpenModel):
    metadata: Metadata = Metadata()
    spec: JobSpec


class ReplicatedJob(OpenModel):
    name: Text
    group_name: Text = "default"
    replicas: _Count = 1
    template: JobTemplate


class FailureRule(OpenModel):
    action: Literal[
        "FailJobSet",
        "RestartJobSet",
        "RestartJobSetAndIgnoreMaxRestarts",
        "RestartJob",
        "RestartJobAndIgnoreMaxRestarts",
    ]
    on_job_failure_reasons: list[str] = Field([])
    on_job_failure_message_patterns: list[str] = Field([])
    target_replicated_jobs: list[Text] = Field([])


class FailurePolicy(OpenModel):
    max_restarts: _Seconds = 0
    restart_strategy: str = ""
    rules: list[FailureRule] = Field([])


class SuccessPolicy(OpenModel):
    operator: Literal["All", "Any"] = "All"
    target_replicated_jobs: list[Text] = Field([])


class Network(OpenModel):
    subdomain: Text = ""


class Coordinator(OpenModel):
    replicated_job: Text
    job_index: int = 0
    pod_index: int = 0


class JobSetSpec(OpenModel):
    replicated_jobs: list[ReplicatedJob] = Field(min_length=1)
    failure_policy: FailurePolicy = FailurePolicy()
    success_policy: SuccessPolicy = SuccessPolicy()
    network: Network = Network()
    coordinator: Coordinator | None = None
    suspend: bool = False
    ttl_seconds_after_finished: _Seconds | None = None
    startup_policy: dict[str, Any] = Field({})  # it orders replicated jobs, of which one remains


class JobSet(OpenModel):
    metadata: Metadata
    spec: JobSetSpec


class HeadGroup(OpenModel):
    template: PodTemplate
    ray_start_params: dict[str, Any] = Field({})


class WorkerGroup(HeadGroup):
    group_name: Text = ""
    replicas: _Count | None = None
    min_replicas: _Seconds | None = None
    max_replicas: _Seconds | None = None
    num_of_hosts: _Count = 1


class RayCluster(OpenModel):
    ray_version: str | float = ""  # the image decides it
    enable_in_tree_autoscaling: bool = False
    head_group_spec: HeadGroup
    worker_group_specs: list[WorkerGroup] = Field([])


class RayJobSpec(OpenModel):
    entrypoint: str = Field(min_length=1)
    runtime_env_yaml: str = Field("", alias="runtimeEnvYAML")
    ray_cluster_spec: RayCluster
    backoff_limit: _Seconds = 0
    active_deadline_seconds: _Seconds | None = None
    suspend: bool = False
    # A gang always gives its chips back when it ends, and needs no submitter.
    shutdown_after_job_finishes: bool = False
    submission_mode: str = ""


class RayJob(OpenModel):
    metadata: Metadata
    spec: RayJobSpec


class ReplicaSpec(OpenModel):
    replicas: _Count = 1
    restart_policy: Literal["Always", "OnFailure", "Never", "ExitCode"] = "OnFailure"
    template: PodTemplate


class ElasticPolicy(OpenModel):
    min_replicas: _Count | None = None
    max_replicas: _Count | None = None
    max_restarts: _Seconds | None = None
    n_proc_per_node: _Count | None = None
    # The rendezvous is now Sliceway's.
    rdzv_backend: str = ""
    rdzv_host: Text = ""
    rdzv_port: int = 0
    rdzv_id: Text = ""


class SchedulingPolicy(OpenModel):
    min_available: _Count | None = None
    priority_class: Text = ""


class RunPolicy(OpenModel):
    active_deadline_seconds: _Seconds | None = None
    backoff_limit: _Seconds | None = None
    ttl_seconds_after_finished: _Seconds | None = None
    suspend: bool = False
    clean_pod_policy: str = ""
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()


class PyTorchJobSpec(OpenModel):
    pytorch_replica_specs: dict[str, ReplicaSpec] = Field(min_length=1)
    run_policy: RunPolicy = RunPolicy()
    elastic_policy: ElasticPolicy | None = None
    nproc_per_node: Text = ""


class PyTorchJob(OpenModel):
    metadata: Metadata
    spec: PyTorchJobSpec
