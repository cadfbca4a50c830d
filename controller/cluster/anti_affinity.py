"""The required anti-affinity of other pods, which binds a job's pods even though they ask for nothing."""

from collections.abc import Mapping

from sliceway.kube.objects import LabelSelector, Pod
from sliceway.topology.constraints import Requirement


class AntiAffinities:
    """Tracks the bound pods that have required anti-affinity terms."""

    def __init__(self) -> None:
        self._pods: dict[str, Pod] = {}  # by UID; only those that have such terms

    def count_pod(self, pod: Pod) -> None:
        affinity = pod.spec.affinity
        if affinity and affinity.pod_anti_affinity and affinity.pod_anti_affinity.required:
            self._pods[pod.metadata.uid] = pod

    def forget_pod(self, pod: Pod) -> None:
        self._pods.pop(pod.metadata.uid, None)

    def may_repel(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """Whether some term selects such a pod. A namespace selector is taken to match every namespace."""
        for pod in self._pods.values():
            assert pod.spec.affinity and pod.spec.affinity.pod_anti_affinity
            for term in pod.spec.affinity.pod_anti_affinity.required:
                namespaces = term.namespaces or (pod.metadata.namespace,)
                in_scope = term.namespace_selector is not None or namespace in namespaces
                if in_scope and selects(term.label_selector, labels):
                    return True
        return False


def selects(selector: LabelSelector | None, labels: Mapping[str, str]) -> bool:
    if selector is None:
        return False
    return selector.match_labels.items() <= labels.items() and all(
        Requirement(each.key, each.operator, each.values).accepts(labels.get(each.key))
        for each in selector.match_expressions
    )
