"""Pods that may still save into a checkpoint folder although the core does not know their job.

A job that was deleted just before a change of leader has no record, but its workers have their whole grace
period to save. A new job on the same folder must wait for them.
"""

from collections import Counter
from collections.abc import Callable

from sliceway.api import names
from sliceway.kube.objects import Pod
from sliceway.scheduler.events import FolderInUse

_Writer = tuple[str, str]  # a folder's identity, and a job as namespace/name


class FolderWriters:
    def __init__(self, tell: Callable[[FolderInUse], None]) -> None:
        self._tell = tell
        self._pods: dict[str, _Writer] = {}  # by UID
        self._counts = Counter[_Writer]()

    def knows(self, pod: Pod) -> bool:
        return pod.metadata.uid in self._pods

    def pod_changed(self, pod: Pod) -> None:
        metadata = pod.metadata
        folder = metadata.annotations.get(names.CHECKPOINT_FOLDER_ANNOTATION)
        if pod.status.phase != "Running":
            self.pod_removed(pod)
        elif folder and not self.knows(pod):
            writer = (folder, f"{metadata.namespace}/{metadata.labels.get(names.JOB_LABEL, metadata.name)}")
            self._pods[metadata.uid] = writer
            self._counts[writer] += 1
            if self._counts[writer] == 1:
                self._tell(FolderInUse(*writer, in_use=True))

    def pod_removed(self, pod: Pod) -> None:
        if writer := self._pods.pop(pod.metadata.uid, None):
            self._counts[writer] -= 1
            if not self._counts[writer]:
                del self._counts[writer]
                self._tell(FolderInUse(*writer, in_use=False))
