"""One pod that a job's placement calls for."""

from dataclasses import dataclass
from enum import Enum, auto

from sliceway.controller.pods.specs import SLOT_ANNOTATION
from sliceway.kube.objects import Pod
from sliceway.scheduler import SliceView
from sliceway.scheduler.coordination import PodKey


class Creation(Enum):
    """How far the request to create a slot's pod has come."""

    WANTED = auto()
    UNDER_WAY = auto()
    DONE = auto()


@dataclass(slots=True, eq=False)
class PodSlot:
    """The controller's record of the pod that should run on one host.

    A slot exists from its slice's launch until its pod holds no chips. The pod itself may not have been
    created yet, or may have been deleted.
    """

    key: PodKey
    slice: SliceView
    index: int  # of its host in the slice
    name: str
    label: str = ""  # the slice index that its pod carries
    creation: Creation = Creation.WANTED
    uid: str = ""  # empty while no pod is known to exist
    pod: Pod | None = None  # as the watch last showed it
    released: bool = False  # the core has given up its slice
    told_to_end: bool = False

    @property
    def host(self) -> str:
        return self.key.host


def key_of(pod: Pod) -> PodKey | None:
    """Which slot a worker pod was made for."""
    serial, _, host = pod.metadata.annotations.get(SLOT_ANNOTATION, "").partition("/")
    return PodKey(int(serial), host) if serial.isdecimal() and len(serial) < 10 else None
