"""`sliceway explain` for a serving pod, or for the Deployment, StatefulSet or LeaderWorkerSet that has it."""

from sliceway.api import names
from sliceway.cli.terminal import Format, print_data, print_out, print_table, print_wrapped
from sliceway.kube.client import Json
from sliceway.scheduler import Reason
from sliceway.view.cluster import ClusterView
from sliceway.view.serving import ReplicaView
from sliceway.words import abridged

_POD_KINDS = ("pod", "pods", "po")
_OWNER_KINDS = (
    *("deployment", "deployments", "deploy", "deployment.apps"),
    *("statefulset", "statefulsets", "sts", "statefulset.apps"),
    *("leaderworkerset", "leaderworkersets", "lws"),
)
_LISTED = 20
_RAISE_LIMIT = "Have an operator raise the limit of queue {queue}, or run fewer replicas."
_REMEDIES: dict[str, str] = {
    Reason.INVALID: "Correct the pod template. docs/serving.md lists what it needs.",
    Reason.AT_LIMIT: _RAISE_LIMIT,
    Reason.OVER_LIMIT: _RAISE_LIMIT,
    Reason.QUEUE_UNAVAILABLE: (
        "Have an operator create or correct queue {queue}, or open it to you; "
        f"or name another in the label {names.QUEUE_LABEL}."
    ),
    "Unschedulable": (
        "A replica takes chips back from jobs only within its queue's quota. "
        "Have an operator raise the quota of queue {queue}, or add nodes."
    ),
    "": "Check that the controller is running: sliceway doctor",
}


def names_a_kind(written: str) -> bool:
    """Whether it is written as kubectl would, such as deployment/chat."""
    return written.rpartition("/")[0].lower() in (*_POD_KINDS, *_OWNER_KINDS)


def namespace_in(written: str, default: str) -> str:
    return default if names_a_kind(written) else written.rpartition("/")[0] or default


def find(view: ClusterView, namespace: str, written: str) -> list[ReplicaView]:
    """The replicas of the service with this name, or else the one that has such a pod."""
    kind, _, name = written.rpartition("/")
    services = [each for each in view.services if each.namespace == namespace]
    named = [replica for each in services if each.name == name for replica in each.replicas]
    if named and kind.lower() not in _POD_KINDS:
        return named
    replicas = (replica for each in services for replica in each.replicas)
    return [each for each in replicas if any(pod.name == name for pod in each.pods)]


def show(replicas: list[ReplicaView], output: Format | None) -> None:
    first = replicas[0].first
    described = sorted(map(_describe, replicas), key=lambda each: not each["message"])
    waiting = [each.unbound for each in replicas if each.unbound]
    remedies = dict.fromkeys(
        _REMEDIES[p.reason].format(queue=p.queue) for p in waiting if p.reason in _REMEDIES
    )
    report = {"namespace": first.group.namespace, "service": first.service, "replicas": described}
    if print_data(report | {"remedies": [{"text": text, "command": None} for text in remedies]}, output):
        return

    ready = sum(each.state == "Ready" for each in replicas)
    print_out(f"{first.service}: {ready} of {len(replicas)} serving replicas ready")
    print_out()
    shown = described if output is Format.WIDE else described[:_LISTED]
    rows = (
        [*(each[key] for key in ("name", "state", "queue", "accelerator")), abridged(each["hosts"])]
        for each in shown
    )
    print_table(("REPLICA", "STATE", "QUEUE", "ACCELERATOR", "HOSTS"), rows, "  ")
    if len(shown) < len(described):
        print_out(f"  and {len(described) - len(shown)} more; -o wide lists them")
    reasons = list(dict.fromkeys(pod.message for pod in waiting))[:_LISTED]
    for title, lines in (("Why pods wait", reasons), ("What would let them start", remedies)):
        if lines:
            print_out()
            print_out(f"{title}:")
        for line in lines:
            print_wrapped(line, "  - ")


def _describe(replica: ReplicaView) -> Json:
    first = replica.first
    return {
        "name": first.replica,
        "state": replica.state,
        "queue": first.queue,
        "accelerator": first.accelerator,
        "hosts": list(first.placement.hosts) if first.placement else [],
        "reason": replica.unbound and replica.unbound.reason,
        "message": replica.unbound and replica.unbound.message,
    }
