"""What is wrong with a job's pods."""

from dataclasses import dataclass, field

from sliceway.scheduler.model.slices import Slice


@dataclass(slots=True)
class PodTroubles:
    """`recovery/faults.py` notes them, and `recovery/strategies.py` repairs the gang."""

    failed: dict[Slice, None] = field(default_factory=dict)  # slices of the gang that await replacement
    to_replace: dict[Slice, None] = field(default_factory=dict)  # these count as failed once workers stop
    silent: dict[str, float] = field(default_factory=dict)  # hosts with a disconnected agent, and since when
    start_delay: str = ""  # why pods are not starting, as the cluster says
    back_off: bool = False  # whether new pods wait for the back-off too, and not only the workers
    refusals: int = 0  # how often the API server has refused its pods or its status
    spares_lost: int = 0  # since the attempt began
