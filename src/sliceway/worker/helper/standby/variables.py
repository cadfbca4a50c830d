"""Which environment variables a standby cannot know in advance, and those that tell it that it is one."""

from __future__ import annotations

import re
from collections.abc import Mapping

ENV_POD_FOLDER = "SLICEWAY_HELPER_POD_DIR"  # lasts as long as the agent; set only with `recovery.standby`
ENV_GATE = "SLICEWAY_HELPER_GATE"  # set only in a standby
ENV_AGENT_PID = "SLICEWAY_HELPER_AGENT_PID"

# A standby's shell sees this as the value of a per-attempt variable. If it turns up anywhere else, such
# as in an argument, the shell has used the variable, and the standby cannot stand for the next attempt.
PLACEHOLDER = "sliceway-not-known-yet"

SLICEWAY_PER_ATTEMPT = (
    "SLICEWAY_ATTEMPT",
    "SLICEWAY_HELPER_DIR",
    "SLICEWAY_NUM_SLICES",
    "SLICEWAY_RANK",
    "SLICEWAY_RANK0_ADDRESS",
    "SLICEWAY_RESUME_PATH",
    "SLICEWAY_RESUME_STEP",
    "SLICEWAY_SLICE_ID",
    "SLICEWAY_WORLD_SIZE",
)
# A variable that is missing here is still safe: when its value changes, the attempt starts cold.
_PER_ATTEMPT = re.compile(
    "|".join(
        [
            *SLICEWAY_PER_ATTEMPT,
            r"JAX_COORDINATOR_(BIND_)?ADDRESS|JAX_LOCAL_DEVICE_IDS|OMPI_COMM_WORLD_\w+|OMPI_MCA_orte_hnp_uri",
            r"JAX_COORDINATOR_(IP|PORT)|NNODES|NODE_RANK",
            r"MEGASCALE_(NUM_SLICES|COORDINATOR_ADDRESS|SLICE_ID|PORT)",
            r"TPU_(NAME|WORKER_ID|WORKER_HOSTNAMES|PROCESS_ADDRESSES|PROCESS_PORT)",
            r"NEURON_(RT_ROOT_COMM_ID|RT_ULTRASERVER_\w+|GLOBAL_TOPOID\w*|PJRT_PROCESS\w+)",
            r"(PET_)?MASTER_(ADDR|PORT)|PET_NNODES|PET_NODE_RANK",
            # torchrun sets these for its workers.
            r"((LOCAL|GROUP|ROLE)_)?(RANK|WORLD_SIZE)|ROLE_NAME|TORCH_NCCL_ASYNC_ERROR_HANDLING",
            r"TORCHELASTIC_(RESTART_COUNT|MAX_RESTARTS|RUN_ID|USE_AGENT_STORE|ERROR_FILE|SIGNALS_TO_HANDLE)",
        ]
    )
)
# These name folders whose content the running attempt is still changing.
STATE_FOLDERS = ("SLICEWAY_CHECKPOINT_DIR", "SLICEWAY_MEMORY_DIR", "SLICEWAY_HELPER_MEMORY_DIR")


def is_per_attempt(name: str) -> bool:
    return _PER_ATTEMPT.fullmatch(name) is not None


def lasting(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that a standby and the attempt that takes it over must agree on."""
    return {name: value for name, value in env.items() if name != ENV_GATE and not is_per_attempt(name)}


def first_difference(standby: Mapping[str, str], attempt: Mapping[str, str]) -> str | None:
    """The name of a lasting variable on which the two disagree."""
    return min((name for name, _ in lasting(standby).items() ^ lasting(attempt).items()), default=None)
