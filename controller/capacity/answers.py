"""What autoscalers say: in the conditions of a ProvisioningRequest, and in Events about a placeholder pod."""

from msgspec import field

from sliceway.kube.objects import Condition, Metadata, PartialObject
from sliceway.scheduler import Answer

# After any of these the provider does nothing more for the request, and guards none of its nodes.
_FINAL = ("CapacityRevoked", "Failed", "BookingExpired")
_EVENTS = {
    "TriggeredScaleUp": Answer.WAITING,  # Cluster Autoscaler and GKE
    "NotTriggerScaleUp": Answer.DECLINED,
    "FailedScaleUp": Answer.DECLINED,  # GKE
    "Nominated": Answer.WAITING,  # Karpenter
    "FailedScheduling": Answer.DECLINED,
}


class _Status(PartialObject, frozen=True):
    conditions: tuple[Condition, ...] = ()


class Observed(PartialObject, frozen=True):
    """A Pod, a PodTemplate or a ProvisioningRequest of the controller's."""

    metadata: Metadata
    status: _Status = field(default_factory=_Status)


class _Subject(PartialObject, frozen=True):
    name: str = ""


class PodEvent(PartialObject, frozen=True):
    involved_object: _Subject = field(default_factory=_Subject)
    reason: str = ""
    message: str = ""


def of_request(request: Observed) -> tuple[Answer, str] | None:
    by_type = {each.type: each for each in request.status.conditions}
    for kind in _FINAL:
        if kind in by_type and by_type[kind].status == "True":
            return Answer.FAILED, f"{kind}, {_words(by_type[kind])}"
    provisioned = by_type.get("Provisioned")
    if provisioned is None:
        return (Answer.WAITING, _words(by_type["Accepted"])) if "Accepted" in by_type else None
    if provisioned.status == "True":
        return Answer.PROVISIONED, f"Provisioned, {_words(provisioned)}"
    # GKE gives other reasons, such as ResourcePoolExhausted, while a request waits its turn in the queue.
    declined = provisioned.reason == "CapacityIsNotFound"
    return Answer.DECLINED if declined else Answer.WAITING, _words(provisioned)


def of_event(event: PodEvent) -> tuple[Answer, str] | None:
    return (_EVENTS[event.reason], f"{event.reason}: {event.message}") if event.reason in _EVENTS else None


def _words(condition: Condition) -> str:
    return f"{condition.reason}: {condition.message}" if condition.message else condition.reason
