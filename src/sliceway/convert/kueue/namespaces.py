"""From a ClusterQueue's selector to a Queue's list. In doubt, the queue is open to fewer namespaces."""

from collections.abc import Iterable, Mapping

from sliceway.convert.kueue.objects import ClusterQueue, KueueObject, Requirement, Setup
from sliceway.inputs.document import Document

_NAME_LABEL = "kubernetes.io/metadata.name"


def labels_by_namespace(documents: Iterable[Document]) -> dict[str, dict[str, str]]:
    found = (each.validate(KueueObject) for each in documents if each.data["kind"] == "Namespace")
    return {each.name: each.metadata.labels | {_NAME_LABEL: each.name} for each in found}


def admitted(
    queue: ClusterQueue, setup: Setup, labels: Mapping[str, Mapping[str, str]]
) -> tuple[list[str] | None, str]:
    """The namespaces that may use the queue, or None for all; and a note, or ""."""
    selector = queue.spec.namespace_selector
    if selector is None:
        return (
            [],
            "with no namespaceSelector it admitted no namespace, and still admits none; edit namespaces",
        )
    local = sorted(
        {each.metadata.namespace for each in setup.local_queues if each.spec.cluster_queue == queue.name}
        - {""}
    )
    rules = [
        *(
            Requirement(key=key, operator="In", values=[value])
            for key, value in selector.match_labels.items()
        ),
        *selector.match_expressions,
    ]
    if not rules:
        note = f"every namespace may now use it, not only those with a LocalQueue ({', '.join(local)})"
        return None, note if local else ""

    listed = [rule.values for rule in rules if rule.key == _NAME_LABEL and rule.operator == "In"]
    by_name = [rule for rule in rules if rule.key == _NAME_LABEL]
    names = [
        name
        for name in sorted(set(listed[0] if listed else [*labels, *local]))
        if all(_holds(rule, {_NAME_LABEL: name}) for rule in by_name)
    ]
    if listed and len(by_name) == len(rules):
        return names, ""
    # Where the file lacks a namespace's labels, its LocalQueue shows that it was meant to use the queue.
    names = [
        name
        for name in names
        if (all(_holds(rule, labels[name]) for rule in rules) if name in labels else name in local)
    ]
    return names, (
        f"its namespaceSelector is now a fixed list, from the file's Namespaces and LocalQueues: "
        f"{', '.join(names) or 'none, so it admits no job'}; edit namespaces to add others"
    )


def _holds(rule: Requirement, labels: Mapping[str, str]) -> bool:
    if rule.operator in ("In", "NotIn"):
        return (labels.get(rule.key) in rule.values) == (rule.operator == "In")
    return (rule.key in labels) == (rule.operator == "Exists")
