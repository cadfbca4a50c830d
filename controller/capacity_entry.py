"""One entry of `capacity` in the controller's configuration."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sliceway.api.durations import parse_duration
from sliceway.api.errors import InputError
from sliceway.api.model import Model, PositiveDuration
from sliceway.scheduler import CapacitySource, Method
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.family import Family

_DNS_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_LABEL_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LabelKey = Annotated[str, Field(pattern=rf"^({_DNS_NAME}/)?{_LABEL_WORD}$", max_length=317)]
_LabelValue = Annotated[str, Field(pattern=rf"^({_LABEL_WORD})?$")]


class Toleration(Model):
    """As in a pod. It needs a key, because it is added to workers' pods and must not let them go anywhere."""

    key: _LabelKey
    operator: Literal["Equal", "Exists"] = "Equal"
    value: _LabelValue = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    @model_validator(mode="after")
    def _has_no_idle_value(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("takes no value with the operator Exists")
        return self


class CapacityEntry(Model):
    """Nodes that an autoscaler can add."""

    accelerator: str = Field(description="The shape of one node pool or server, such as v5e-256.")
    max_slices: int = Field(ge=0, le=100_000, description="The most of those, counting the ones that exist.")
    method: Method = Field(Method.PENDING_PODS, description="How the autoscaler is asked.")
    provisioning_class: Annotated[str, Field(pattern=rf"^{_DNS_NAME}$", max_length=253)] | None = Field(
        None, description="The provisioningClassName of the ProvisioningRequests."
    )
    parameters: dict[str, Annotated[str, Field(max_length=255)]] = Field(
        {}, max_length=100, description="The parameters of the ProvisioningRequests."
    )
    node_selector: dict[_LabelKey, _LabelValue] = Field({}, description="Labels that its nodes have.")
    tolerations: tuple[Toleration, ...] = Field((), max_length=16, description="For its nodes' taints.")
    timeout: PositiveDuration = Field("30m", description="How long a job waits for its nodes.")

    @model_validator(mode="after")
    def _suits_its_method(self) -> Self:
        if self.method is Method.PENDING_PODS and (self.provisioning_class or self.parameters):
            raise ValueError("provisioningClass and parameters need method: ProvisioningRequest")
        if self.method is Method.PROVISIONING_REQUEST and not self.provisioning_class:
            raise ValueError("needs a provisioningClass, such as queued-provisioning.gke.io")
        if (self.provisioning_class or "").startswith("check-capacity."):
            raise ValueError("a check-capacity request never adds nodes; choose another provisioningClass")
        return self

    @property
    def key(self) -> str:
        """Names the entry in jobs' records. A new maxSlices or timeout leaves open requests as they are."""
        text = self.model_dump_json(exclude={"max_slices", "timeout"})
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def is_of(self, family: Family) -> bool:
        return self.accelerator.strip().lower().partition("-")[0] in (family.name, *family.aliases)

    def source(self, title: str, catalogue: Catalogue) -> CapacitySource:
        try:
            shape = catalogue.shape(self.accelerator)
        except InputError as error:
            raise InputError(f"{title}.accelerator: {error}") from None
        family = catalogue.family(shape.family)
        if not family.resource:
            raise InputError(f"{title}.accelerator: a placeholder pod cannot ask for a whole CPU node")
        timeout = parse_duration(self.timeout)
        labels = tuple(self.node_selector.items())
        return CapacitySource(
            self.key, title, shape, family.carve, self.max_slices, timeout, self.method, labels
        )
