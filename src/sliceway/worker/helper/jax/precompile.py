"""A jitted function that the compile pod compiles and every worker loads."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import os
import time
from collections.abc import Iterator
from typing import Any

import jax
import jaxlib
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache import compilation_cache

from sliceway.worker.helper.compile_cache.store import Manifest, ProgramStore, UnusableEntry, say
from sliceway.worker.helper.jax import gpu, verified
from sliceway.worker.helper.jax.target import DEFAULT_TPU_FLAG, compiling
from sliceway.worker.helper.standby.parking import park

# These change what is logged or what the manifest's devices already cover, or only state a default.
_HARMLESS_FLAGS = ("--xla_dump_", "--xla_force_host_platform_device_count", DEFAULT_TPU_FLAG)


def precompiled(jitted_fn: Any, *abstract_args: Any, last: bool = True) -> Any:
    """Return `jitted_fn` compiled for arguments like these, from the job's compile folder if possible.

    `abstract_args` are trees of `jax.ShapeDtypeStruct`, sharded over `get_mesh()`'s devices.

    In the compile pod this stores the program and ends the process with exit code 0. A script with
    several functions passes `last=False` for all but the last, and calls none before that one.
    """
    if not hasattr(jitted_fn, "lower"):
        raise TypeError(f"precompiled() needs a function wrapped in jax.jit, not {jitted_fn!r}")
    park()
    name = getattr(jitted_fn, "__name__", "function")

    compile_dir = os.environ.get("SLICEWAY_COMPILE_DIR")
    if compiling():
        _compile_ahead(name, jitted_fn.lower(*abstract_args), compile_dir)
        if last:
            raise SystemExit(0)
        return _not_runnable

    if not compile_dir:
        return jitted_fn.lower(*abstract_args).compile()

    record = _find_record(name, jitted_fn, abstract_args)
    if record and (loaded := _load_without_tracing(name, record, compile_dir)):
        return loaded
    # Tracing and lowering cost little next to compiling, and are the sure way to see an edited program.
    lowered = jitted_fn.lower(*abstract_args)
    compiled = _load_or_compile(name, lowered, compile_dir)
    if record:
        with contextlib.suppress(Exception):  # for instance, a tree that cannot be pickled
            ids = [device.id for device in _devices(lowered)]
            record.write(verified.Verified(_describe(name, lowered), lowered.in_tree, lowered.out_tree, ids))
    return compiled


def _find_record(name: str, jitted_fn: Any, abstract_args: Any) -> verified.Record | None:
    if not verified.is_possible():
        return None
    try:
        return verified.Record(jitted_fn, abstract_args, _versions(jax.default_backend()))
    except Exception as error:  # the program's own objects can raise anything when they are pickled
        say(f"{name} will be traced in every attempt, since its inputs cannot be compared: {error}")
        return None


def _load_without_tracing(name: str, record: verified.Record, compile_dir: str) -> Any:
    """None if that is not possible. The usual way then says what is wrong with the entry, if anything."""
    with contextlib.suppress(Exception):
        if program := record.read():
            by_id = {device.id: device for device in jax.devices()}
            devices = [by_id[each] for each in program.device_ids]
            executable = ProgramStore(compile_dir).read(program.manifest)
            loaded = serialize_executable.deserialize_and_load(
                executable, program.in_tree, program.out_tree, devices[0].client, devices
            )
            say(f"loaded precompiled {name} without tracing")
            return loaded
    return None


def _not_runnable(*_: Any) -> Any:
    raise RuntimeError("The compile pod has no chips to run on: call precompiled() with last=True first")


def _compile_ahead(name: str, lowered: Any, compile_dir: str | None) -> None:
    """With nowhere to store it, compiling still finds a model that does not fit before it takes chips."""
    manifest = _describe(name, lowered)
    try:
        if not compile_dir:
            raise OSError("the job has no compile.cacheDir")
        store = ProgramStore(compile_dir)
    except OSError as error:
        _check(name, lowered)
        _say_unstorable(name, error)
        return

    if _devices(lowered)[0].platform == "gpu" and not gpu.workers_may_load():
        _check_once(name, lowered, manifest, store)
        return

    try:
        store.read(manifest)
    except UnusableEntry as reason:
        say(f"compiling {name} for {manifest.devices}: {reason}")
    else:
        say(f"reusing {name}, already compiled for {manifest.devices}")
        return

    started = time.monotonic()
    compiled = _check(name, lowered)
    try:
        executable, _, _ = serialize_executable.serialize(compiled)
    except Exception as error:  # For instance, the program calls back into Python.
        _say_unstorable(name, error)
        return
    store.write(manifest, executable)
    say(f"compiled {name} in {time.monotonic() - started:.1f} s ({len(executable) / 1e6:.1f} MB)")


def _check(name: str, lowered: Any) -> Any:
    """Return the compiled program, or raise if it does not compile or does not fit."""
    device = _devices(lowered)[0]
    if device.platform != "gpu":
        return _compile_afresh(lowered)
    compiled = _compile_afresh(lowered, gpu.WITHOUT_TUNING)
    gpu.check_memory(name, gpu.memory_needed(compiled), device.device_kind)
    return compiled


def _check_once(name: str, lowered: Any, manifest: Manifest, store: ProgramStore) -> None:
    """Check a program that the workers will compile for themselves. An empty entry says that it passed."""
    passed = dataclasses.replace(manifest, name=f"checked_{name}")
    try:
        store.read(passed)
    except UnusableEntry:
        _check(name, lowered)
        store.write(passed, b"")
        say(f"{name} compiles for {manifest.devices}. The first attempt will compile it again, with tuning")
    else:
        say(f"{name} has already been checked for {manifest.devices}")


def _say_unstorable(name: str, error: Exception) -> None:
    say(f"{name} compiles, but cannot be stored, so the workers will compile it again: {error}")


def _load_or_compile(name: str, lowered: Any, compile_dir: str) -> Any:
    # Storage drivers and JAX's loader raise all kinds of errors. None is a reason not to train.
    try:
        executable = ProgramStore(compile_dir).read(_describe(name, lowered))
        devices = _devices(lowered)
        loaded = serialize_executable.deserialize_and_load(
            executable, lowered.in_tree, lowered.out_tree, devices[0].client, devices
        )
    except UnusableEntry as reason:
        say(f"compiling {name} in the worker: {reason}")
    except Exception as error:
        say(f"compiling {name} in the worker: its entry cannot be loaded ({error})")
    else:
        say(f"loaded precompiled {name}")
        return loaded

    compiled = _compile_afresh(lowered)
    if jax.process_index() == 0:
        try:
            executable, _, _ = serialize_executable.serialize(compiled)
            ProgramStore(compile_dir).write(_describe(name, lowered), executable)
        except Exception as error:
            say(f"cannot store {name} for later attempts: {error}")
    return compiled


def _compile_afresh(lowered: Any, options: dict[str, int] | None = None) -> Any:
    with _without_persistent_cache():
        return lowered.compile(options)


@contextlib.contextmanager
def _without_persistent_cache() -> Iterator[None]:
    """JAX's own cache would hold a second copy, and hand back one that no manifest has vouched for."""
    was_enabled = jax.config.jax_enable_compilation_cache
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    try:
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", was_enabled)
        compilation_cache.reset_cache()


def _describe(name: str, lowered: Any) -> Manifest:
    devices = _devices(lowered)
    order = _digest(str([(device.process_index, device.id) for device in devices]))[:8]
    arguments = [(leaf.shape, str(leaf.dtype), leaf.donated) for leaf in jax.tree.leaves(lowered.args_info)]
    return Manifest(
        name=name,
        devices=f"{len(devices)} x {devices[0].device_kind} (layout {order})",
        arguments=_digest(str(arguments)),
        versions=_versions(devices[0].platform),
        flags=_flags(lowered),
        # The module holds the mesh's shape, every sharding, and constants such as a learning rate.
        program=_digest(lowered.as_text()),
    )


def _devices(lowered: Any) -> list[Any]:
    # JAX has no public way to ask for these, or for a function's own compiler options.
    return list(lowered._lowering._device_list)


def _flags(lowered: Any) -> str:
    flags = f"{os.environ.get('XLA_FLAGS', '')} {os.environ.get('LIBTPU_INIT_ARGS', '')}".split()
    flags += [f"{option}={value}" for option, value in lowered._lowering._compiler_options_kvs]
    return " ".join(flag for flag in flags if not flag.startswith(_HARMLESS_FLAGS))


def _versions(platform: str) -> str:
    versions = [f"jax {jax.__version__}", f"jaxlib {jaxlib.__version__}"]
    plugins = {
        "tpu": ("libtpu", "libtpu-nightly"),
        "gpu": ("jax-cuda12-pjrt", "jax-cuda13-pjrt"),
        "neuron": ("libneuronxla", "neuronx-cc"),
    }
    for package in plugins.get(platform, ()):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    return ", ".join(versions)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
