"""The fields of Kueue's objects that conversion reads, in v1beta1 and v1beta2."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field

from sliceway.api.errors import InputError
from sliceway.api.quantities import parse_quantity
from sliceway.convert.sources import Metadata, OpenModel, Text
from sliceway.inputs.document import Document

GROUP = "kueue.x-k8s.io/"
QUEUE_KINDS = ("ClusterQueue", "Cohort")


def _amount(value: object) -> float:
    try:
        return parse_quantity(str(value)) / 1000
    except InputError as error:
        raise ValueError(str(error)) from None


_Amount = Annotated[float, BeforeValidator(_amount)]


class Named(Metadata):
    name: Text = Field(min_length=1)


class KueueObject(OpenModel):
    kind: str
    metadata: Named

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name}"


class ResourceQuota(OpenModel):
    name: str
    nominal_quota: _Amount = 0
    borrowing_limit: _Amount | None = None
    lending_limit: _Amount | None = None


class FlavorQuotas(OpenModel):
    name: Text
    resources: list[ResourceQuota] = Field([])


class ResourceGroup(OpenModel):
    flavors: list[FlavorQuotas] = Field([])


class FairSharing(OpenModel):
    weight: _Amount = 1


class _Shares(OpenModel):
    resource_groups: list[ResourceGroup] = Field([])
    fair_sharing: FairSharing = FairSharing()

    def quotas(self) -> Iterator[tuple[str, ResourceQuota]]:
        """Each with its flavor's name."""
        for flavor in (flavor for group in self.resource_groups for flavor in group.flavors):
            yield from ((flavor.name, resource) for resource in flavor.resources)


class Requirement(OpenModel):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[Text] = Field([])


class Selector(OpenModel):
    match_labels: dict[str, Text] = Field({})
    match_expressions: list[Requirement] = Field([])


class Preemption(OpenModel):
    reclaim_within_cohort: str = "Never"
    within_cluster_queue: str = "Never"
    borrow_within_cohort: dict[str, Any] = Field({})


class ClusterQueueSpec(_Shares):
    cohort: Text = ""  # v1beta1
    cohort_name: Text = ""
    namespace_selector: Selector | None = None
    queueing_strategy: str = ""
    preemption: Preemption = Preemption()
    stop_policy: str = "None"
    flavor_fungibility: dict[str, Any] = Field({})  # a job now names its accelerator


class ClusterQueue(KueueObject):
    spec: ClusterQueueSpec = ClusterQueueSpec()

    @property
    def parent(self) -> str:
        return self.spec.cohort_name or self.spec.cohort


class CohortSpec(_Shares):
    parent: Text = ""  # v1alpha1
    parent_name: Text = ""


class Cohort(KueueObject):
    spec: CohortSpec = CohortSpec()

    @property
    def parent(self) -> str:
        return self.spec.parent_name or self.spec.parent


class FlavorSpec(OpenModel):
    node_labels: dict[str, Text] = Field({})
    tolerations: list[dict[str, Any]] = Field([])


class ResourceFlavor(KueueObject):
    spec: FlavorSpec = FlavorSpec()


class LocalQueueSpec(OpenModel):
    cluster_queue: Text
    stop_policy: str = "None"


class LocalQueue(KueueObject):
    spec: LocalQueueSpec


class WorkloadPriorityClass(KueueObject):
    value: int
    description: str = ""


@dataclass(slots=True)
class Setup:
    """The Kueue objects of one file."""

    source: str = ""
    cluster_queues: dict[str, ClusterQueue] = field(default_factory=dict)
    cohorts: dict[str, Cohort] = field(default_factory=dict)
    flavors: dict[str, ResourceFlavor] = field(default_factory=dict)
    priorities: dict[str, WorkloadPriorityClass] = field(default_factory=dict)
    local_queues: list[LocalQueue] = field(default_factory=list)
    others: list[KueueObject] = field(default_factory=list)


def is_kueues(document: Document) -> bool:
    return str(document.data.get("apiVersion")).startswith(GROUP)


def read_setup(documents: Iterable[Document]) -> Setup:
    setup = Setup()
    for document in documents:
        setup.source = document.source
        match document.data["kind"]:
            case "ClusterQueue":
                _add(setup.cluster_queues, document, ClusterQueue)
            case "Cohort":
                _add(setup.cohorts, document, Cohort)
            case "ResourceFlavor":
                _add(setup.flavors, document, ResourceFlavor)
            case "WorkloadPriorityClass":
                _add(setup.priorities, document, WorkloadPriorityClass)
            case "LocalQueue":
                setup.local_queues.append(document.validate(LocalQueue))
            case _:
                setup.others.append(document.validate(KueueObject))
    return setup


_Object = TypeVar("_Object", bound=KueueObject)


def _add(by_name: dict[str, _Object], document: Document, model: type[_Object]) -> None:
    read = document.validate(model)
    if by_name.setdefault(read.name, read) != read:
        raise document.error(("metadata", "name"), f"the file has another, different {read.title}")
