"""How long the pods of a job that the core does not know keep others from their checkpoint folder."""

from datetime import UTC, datetime

from sliceway.api import names
from sliceway.controller.pods.folder_writers import FolderWriters
from sliceway.kube.objects import Metadata, Pod, PodStatus
from sliceway.scheduler.events import FolderInUse

IN_USE = FolderInUse("folder", "team/old", in_use=True)
FREE = FolderInUse("folder", "team/old", in_use=False)


def pod(uid, grace_ends=None, phase="Running"):
    metadata = Metadata(
        namespace="team",
        uid=uid,
        labels={names.JOB_LABEL: "old"},
        annotations={names.CHECKPOINT_FOLDER_ANNOTATION: "folder"},
        deletion_timestamp=grace_ends and datetime.fromtimestamp(grace_ends, UTC),
    )
    return Pod(metadata, status=PodStatus(phase=phase))


def test_the_folder_is_free_when_the_last_pod_has_ended_or_gone():
    told = []
    writers = FolderWriters(told.append, stop_timeout=30)
    writers.pod_changed(pod("a"), 0)
    writers.pod_changed(pod("b"), 0)
    writers.pod_changed(pod("a", phase="Failed"), 10)
    writers.forget_overdue(10**6)
    assert told == [IN_USE]
    writers.pod_removed(pod("b"))
    assert told == [IN_USE, FREE]


def test_a_pod_that_stays_terminating_on_a_dead_node_is_not_waited_for_long():
    told = []
    writers = FolderWriters(told.append, stop_timeout=30)
    writers.pod_changed(pod("a"), 0)
    writers.pod_changed(pod("a", grace_ends=100), 0)
    writers.forget_overdue(129)
    assert told == [IN_USE]
    writers.forget_overdue(130)
    writers.pod_changed(pod("a", grace_ends=100), 140)
    assert told == [IN_USE, FREE]
