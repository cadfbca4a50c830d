"""When a stop counts as confirmed.

The next attempt must not start while a worker of the last one may still run. A connected agent says when
its worker has gone. One that cannot be reached is waited for, unless the scheduler has written it off:
its slice is lost, or its host has failed or is set aside.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

# Takes a slice's id and a host. `Scheduler.is_written_off` answers it.
WrittenOff = Callable[[int, str], bool]


class StopBarrier(Generic[T]):
    """The pods that have not confirmed one stop. `T` is whatever the driver knows a pod by."""

    def __init__(self, written_off: WrittenOff) -> None:
        self._written_off = written_off
        self._busy: dict[T, None] = {}
        self._unreachable: dict[T, tuple[int, str]] = {}

    @property
    def awaited(self) -> list[T]:
        return [*self._busy, *self._unreachable]

    @property
    def confirmed(self) -> bool:
        return not self._busy and not self._unreachable

    def __contains__(self, pod: T) -> bool:
        return pod in self._busy or pod in self._unreachable

    def busy(self, pod: T) -> None:
        """Its agent is connected, and its worker still runs."""
        self._unreachable.pop(pod, None)
        self._busy[pod] = None

    def unreachable(self, pod: T, slice_id: int, host: str) -> None:
        """The pod exists, but its agent is not connected."""
        self.idle(pod)
        if not self._written_off(slice_id, host):
            self._unreachable[pod] = (slice_id, host)

    def idle(self, pod: T) -> None:
        """No worker runs there."""
        self._busy.pop(pod, None)
        self._unreachable.pop(pod, None)

    def review(self) -> None:
        """Stops waiting for the pods that have been written off since."""
        self._unreachable = {pod: at for pod, at in self._unreachable.items() if not self._written_off(*at)}
