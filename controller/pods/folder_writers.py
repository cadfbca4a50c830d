"""Pods that may still save into a checkpoint folder although the core does not know their job.

A job that was deleted just before a change of leader has no record, but its workers have their whole grace
period to save. A new job on the same folder must wait for them.

A pod on a dead node stays Running in the API for good, so none is waited for long after its grace period.
"""

import math
from collections import Counter
from collections.abc import Callable

from sliceway.api import names
from sliceway.kube.objects import Pod
from sliceway.scheduler.events import FolderInUse

_Writer = tuple[str, str]  # a folder's identity, and a job as namespace/name


class FolderWriters:
    """Tells the core when the first such pod of a job appears, and when the last can no longer write."""

    def __init__(self, tell: Callable[[FolderInUse], None], stop_timeout: float) -> None:
        self._tell = tell
        self._stop_timeout = stop_timeout
        self._pods: dict[str, _Writer] = {}  # by UID
        self._deadlines: dict[str, float] = {}  # of the same pods
        self._counts = Counter[_Writer]()

    def knows(self, pod: Pod) -> bool:
        return pod.metadata.uid in self._pods

    def pod_changed(self, pod: Pod, now: float) -> None:
        metadata = pod.metadata
        folder = metadata.annotations.get(names.CHECKPOINT_FOLDER_ANNOTATION)
        grace_ends = metadata.deletion_timestamp.timestamp() if metadata.deletion_timestamp else math.inf
        deadline = grace_ends + self._stop_timeout
        if not folder or pod.status.phase != "Running" or deadline <= now:
            self._forget(metadata.uid)
            return
        self._deadlines[metadata.uid] = deadline
        if not self.knows(pod):
            writer = (folder, f"{metadata.namespace}/{metadata.labels.get(names.JOB_LABEL, metadata.name)}")
            self._pods[metadata.uid] = writer
            self._counts[writer] += 1
            if self._counts[writer] == 1:
                self._tell(FolderInUse(*writer, in_use=True))

    def pod_removed(self, pod: Pod) -> None:
        self._forget(pod.metadata.uid)

    def forget_overdue(self, now: float) -> None:
        for uid in [uid for uid, deadline in self._deadlines.items() if deadline <= now]:
            self._forget(uid)

    def _forget(self, uid: str) -> None:
        if writer := self._pods.pop(uid, None):
            del self._deadlines[uid]
            self._counts[writer] -= 1
            if not self._counts[writer]:
                del self._counts[writer]
                self._tell(FolderInUse(*writer, in_use=False))
