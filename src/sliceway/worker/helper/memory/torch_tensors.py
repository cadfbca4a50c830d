"""Captures and rebuilds PyTorch's tensors and DTensors. Only a program that has imported torch gets here."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from sliceway.worker.helper.memory.leaves import (
    ArrayType,
    Captured,
    Read,
    RestoreError,
    SavedLeaf,
    lengths,
    replicas_of,
    volume,
    whole,
)
from sliceway.worker.helper.memory.manifest import Box


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor)


def type_of(leaf: Any) -> ArrayType:
    return ArrayType(str(leaf.dtype).removeprefix("torch."), tuple(leaf.shape))


def is_ready(leaf: Any) -> bool:
    return bool(torch.cuda.current_stream(leaf.device).query() if leaf.is_cuda else leaf.is_cpu)


def capture(leaf: Any, detach: bool, world: int) -> Captured:
    """With `detach`, the result stays valid when the next step changes the tensor in place."""
    if type(leaf).__name__ == "ShardedTensor":
        raise TypeError("it is a ShardedTensor; give FSDP a device_mesh, so that its state has DTensors")
    if leaf.layout != torch.strided or leaf.is_quantized or leaf.is_meta:
        raise TypeError("only dense tensors with content can be saved")
    dtype, shape = type_of(leaf)
    saved = SavedLeaf("torch", dtype=dtype, shape=shape, item_bytes=leaf.element_size())
    if not _is_distributed(leaf):
        return Captured(saved, {whole(shape): _hold(leaf, detach)})
    if any(placement.is_partial() for placement in leaf.placements):
        raise TypeError("it is a DTensor with a pending reduction (Partial)")
    mesh = leaf.device_mesh
    saved.details = {"sharding": str((shape, mesh.mesh_dim_names, mesh.shape, leaf.placements))}
    box = _own_box(leaf)
    parts = {box: _hold(leaf.to_local(), detach)} if volume(box) else {}
    return Captured(saved, parts, _replicas(mesh, tuple(leaf.placements), shape, world))


def rebuild(like: Any, saved: SavedLeaf, read: Read) -> Any:
    """Makes a tensor that is sharded as `like` is, and on its device. With no `like` it is on the CPU."""
    dtype = getattr(torch, saved.dtype)

    def part(box: Box) -> Any:
        if not volume(box):
            return torch.empty(lengths(box), dtype=dtype)
        return torch.from_numpy(read(box)).view(dtype).reshape(lengths(box))

    if not _is_distributed(like):
        tensor = part(whole(saved.shape))
        return tensor.to(like.device) if is_array(like) and not like.is_meta else tensor
    # from_local moves the shard to the mesh's device.
    return type(like).from_local(
        part(_own_box(like)),
        like.device_mesh,
        like.placements,
        run_check=False,
        shape=like.shape,
        stride=torch.empty(like.shape, device="meta").stride(),
    )


def from_value(like: Any, value: Any) -> Any:
    """Makes a tensor of what was saved as a number."""
    return torch.tensor(value, dtype=like.dtype, device=like.device)


def find_twin(name: str, saved: dict[str, SavedLeaf], likes: dict[str, Any]) -> Any:
    """For optimizer state that a new optimizer lacks: a tensor that is sharded as that state was."""
    if not (sharding := saved[name].details.get("sharding")):
        return None
    for other, like in likes.items():
        if is_array(like) and saved[other].details.get("sharding") == sharding:
            return like
    raise RestoreError(
        f"{name} is sharded like no tensor in state_like; build that with "
        "torch.distributed.checkpoint.state_dict.get_state_dict, which includes the optimizer's state"
    )


def rng_state() -> dict[str, bytes]:
    states = {"cpu": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        states["cuda"] = torch.cuda.get_rng_state()
    return {device: state.numpy().tobytes() for device, state in states.items()}


def set_rng_state(states: dict[str, bytes]) -> None:
    for device, content in states.items():
        module = torch.cuda if device == "cuda" else torch
        module.set_rng_state(torch.frombuffer(bytearray(content), dtype=torch.uint8))


def _is_distributed(leaf: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(leaf, module.DTensor)


def _hold(tensor: Any, detach: bool) -> Callable[[], Any]:
    tensor = tensor.detach()
    if not (tensor.is_cpu or tensor.is_cuda):
        tensor = tensor.cpu()  # other back ends may not be used from a second thread
    elif detach:
        tensor = tensor.clone(memory_format=torch.contiguous_format)
    if tensor.is_cpu:
        return lambda: _as_bytes(tensor)
    written = torch.cuda.current_stream(tensor.device).record_event()

    def to_host() -> Any:
        written.synchronize()
        with torch.cuda.stream(_copy_stream(tensor.device)):
            return _as_bytes(tensor.cpu())

    return to_host


@functools.cache
def _copy_stream(device: Any) -> Any:
    """On the training's own stream, the copy to the host would hold up the next step."""
    return torch.cuda.Stream(device)


def _as_bytes(tensor: Any) -> Any:
    flat = tensor.resolve_conj().contiguous().reshape(-1)
    # A lone element may have any stride, which `view` refuses.
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()


def _own_box(tensor: Any) -> Box:
    if tensor.device_mesh.get_coordinate() is None:
        return whole((0,))
    (chunk,) = tensor.__create_chunk_list__()
    return tuple((start, start + size) for start, size in zip(chunk.offsets, chunk.sizes, strict=True))


@functools.lru_cache(maxsize=4096)
def _replicas(mesh: Any, placements: tuple[Any, ...], shape: tuple[int, ...], world: int) -> frozenset[int]:
    processes = torch.distributed.get_world_size()
    held = (
        (process, _chunk(shape, placements, mesh.shape, position))
        for process, position in enumerate(_positions(mesh, processes))
    )
    return replicas_of(torch.distributed.get_rank(), held, processes, world)


@functools.cache
def _positions(mesh: Any, processes: int) -> list[tuple[int, ...]]:
    """Each process's coordinates in this mesh, or in the parallel sub-mesh that it belongs to."""
    ranks = mesh.mesh
    inside = dict(zip(ranks.flatten().tolist(), map(tuple, (ranks >= 0).nonzero().tolist()), strict=True))
    # A sub-mesh is cut from a mesh that numbers its ranks in order, so the strides say where the rest are.
    strides = [
        int(ranks.diff(dim=axis).flatten()[0]) if size > 1 else 1 for axis, size in enumerate(ranks.shape)
    ]
    return [
        inside.get(process)
        or tuple(process // stride % size for stride, size in zip(strides, ranks.shape, strict=True))
        for process in range(processes)
    ]


def _chunk(
    shape: tuple[int, ...], placements: tuple[Any, ...], sizes: tuple[int, ...], position: tuple[int, ...]
) -> Box:
    """The range that `torch.chunk` gives to a position. It serves only to tell replicas from non-replicas."""
    box = list(whole(shape))
    for placement, size, index in zip(placements, sizes, position, strict=True):
        if not placement.is_replicate():
            start, stop = box[placement.dim]
            length = -((start - stop) // size)
            box[placement.dim] = (min(start + index * length, stop), min(start + (index + 1) * length, stop))
    return tuple(box)
