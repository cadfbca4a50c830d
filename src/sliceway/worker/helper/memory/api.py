"""`resume` and `save_in_memory`: in-memory checkpoints for a training program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, SupportsInt, TypeVar

from sliceway.worker.helper.memory import local_state
from sliceway.worker.helper.memory.restore import restore
from sliceway.worker.helper.memory.save import Saver
from sliceway.worker.helper.memory.trees import Outline, Tree
from sliceway.worker.helper.memory.worker_process import WorkerProcess, say
from sliceway.worker.helper.standby.parking import park
from sliceway.worker.helper.steps import is_memory_save_due, report_step

State = TypeVar("State")

_saver: Saver | None = None
_has_chosen = False  # whether to save at all


def resume(
    state_like: Any, otherwise: Callable[[], tuple[int, State]], local: Any = None
) -> tuple[int, State]:
    """Returns the last finished step and its state: from memory if Sliceway chose that, else `otherwise()`.

    Every process of the job calls this once, and all of them take the same branch.

    `state_like` has the structure, types and shardings that the result is to have. For JAX its leaves may
    be `jax.ShapeDtypeStruct`s. For PyTorch it is a state dictionary, and the caller loads the result.
    `otherwise` restores from storage, or initialises, and returns `(step, state)`.
    `local` is this rank's own small state, such as a data iterator, with `get_state` and `set_state` or
    `state_dict` and `load_state_dict`. It is restored in place, unless the gang's size has changed.

    If the step cannot be restored, this raises, and Sliceway restarts the whole gang from an earlier one.
    """
    global _saver, _has_chosen
    park()
    if not callable(otherwise):
        raise TypeError("`otherwise` must be a function that returns (step, state)")
    if local is not None:
        local_state.accessors(local)
    process = WorkerProcess.from_environment()
    if process is None:
        return _checked(otherwise())
    if _has_chosen:
        raise RuntimeError("call resume once, before save_in_memory, with the whole state in one tree")
    _has_chosen = True
    process.claim_slots()
    for slot in process.folder.slots(process.index):
        # A launcher has restarted this process within the attempt, and its steps will be taken again.
        if (manifest := slot.read_manifest()) and manifest.attempt == process.settings.attempt:
            slot.unseal()

    tree = Tree(state_like)
    _saver = Saver(process, Outline(tree))
    if process.settings.resume is None:
        return _checked(otherwise())
    _, step = process.settings.resume
    try:
        state = restore(process, process.settings.resume, tree, local)
    except Exception as error:
        process.report_failure(f"rank {process.settings.rank} cannot restore step {step}: {error}")
        raise
    if process.settings.rank == process.index == 0:
        say(f"resumed step {step} from memory")
    return step, state


def save_in_memory(step: SupportsInt, state: Any, local: Any = None) -> None:
    """Reports that this step is done, and copies the state to memory if a copy is due.

    Every process must call this for the same steps, and each step must have a collective of the whole gang.
    The next step may donate the state or change it in place. Outside Sliceway this does nothing.
    """
    global _has_chosen
    if _saver is None:
        report_step(step)
        if not _has_chosen and (process := WorkerProcess.from_environment()):
            _has_chosen = True
            process.report_problem("the program calls save_in_memory without having called resume")
    elif is_memory_save_due(step):
        _saver.save(int(step), state, local)
    else:
        _saver.note_step(state)


def _checked(result: tuple[int, State]) -> tuple[int, State]:
    if not (isinstance(result, (tuple, list)) and len(result) == 2 and hasattr(result[0], "__int__")):
        raise TypeError(f"`otherwise` must return (step, state), not {type(result).__name__}")
    return int(result[0]), result[1]
