"""An agent's part in in-memory checkpoints: it follows the coordinator's orders, and answers requests."""

import asyncio
import hmac
import secrets
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from sliceway.worker import protocol
from sliceway.worker.agent.async_wait import in_thread
from sliceway.worker.agent.memory.fetch import Fetch
from sliceway.worker.agent.memory.orbax_folder import OrbaxFolder
from sliceway.worker.agent.memory.server import PeerServer
from sliceway.worker.agent.memory.store import SavedAt, Store
from sliceway.worker.agent.network.port import AgentPort, Message
from sliceway.worker.helper.memory import settings
from sliceway.worker.helper.memory.manifest import shard_set
from sliceway.worker.helper.memory.slots import SLOTS, reserve
from sliceway.worker.protocol import coordinator_pb2 as pb

_SOURCES_SECONDS = 120.0  # long enough for a change of leader
_LONGEST_TEXT = 1000
_MOST_PROCESSES = 1024


class Reporter(Protocol):
    """The part of `Session` that this needs."""

    state: pb.State
    read_inventory: Callable[[], pb.Inventory] | None

    def inventory_changed(self) -> None: ...
    def send_want(self, attempt: int) -> None: ...


@dataclass
class _Attempt:
    number: int = 0
    rank: int = 0
    resume: SavedAt | None = None
    token: str = field(default_factory=secrets.token_hex)
    fetch: Fetch | None = None
    sources: list[pb.Source] = field(default_factory=list)
    has_all_sources: threading.Event = field(default_factory=threading.Event)
    problem: str = ""
    keeper_problem: str = ""  # unlike `problem`, it can pass
    failure: str = ""


class MemoryTier:
    """Its public methods run on the agent's loop, and never block it."""

    def __init__(self, folder: str, size_bytes: int, port: AgentPort | None, session: Reporter) -> None:
        self._orbax = OrbaxFolder(folder)
        # For every worker, whatever its attempt.
        self.env = {settings.ENV_FOLDER: folder, protocol.ENV_WORKER_MEMORY_DIR: str(self._orbax.path)}
        self._folder = folder
        self._size = size_bytes
        self._session = session
        self._store = Store(folder)
        self._attempt = _Attempt()
        self._port = port  # None also if the folder cannot be used
        self._problem = ""  # why this agent can have no in-memory checkpoints at all
        session.read_inventory = self.inventory

    async def open(self) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            self._orbax.create()
            self._store.folder.path.mkdir(exist_ok=True)
            settings.write(self._folder, None)
            if self._port is None:
                raise OSError("it could not open a port")
            self._port.on_request = PeerServer(self._store.folder, self._answer).serve
        except OSError as error:
            self._port = None
            self._problem = f"the agent cannot serve {self._folder}: {error}"
            del self.env[settings.ENV_FOLDER]

    def close(self) -> None:
        self.end_attempt()
        if self._port:
            self._port.close()

    def inventory(self) -> pb.Inventory:
        if self._port is None:
            inventory = pb.Inventory(problem=self._problem)
        else:
            inventory = self._store.inventory()
            inventory.port = self._port.port
        # The session may have taken the next Start, while the old worker is still being killed.
        if self._attempt.number == self._session.state.attempt:
            inventory.problem = self._problem or self._attempt.problem or self._attempt.keeper_problem
            inventory.failure = self._attempt.failure
        return inventory

    async def begin_attempt(self, order: pb.Start) -> dict[str, str]:
        """Call it once the old worker is gone. Returns variables for the new one."""
        self.end_attempt()
        plan = order.memory
        attempt = self._attempt = _Attempt(order.attempt, rank=int(order.env.get("SLICEWAY_RANK", 0)))
        if plan.HasField("resume"):
            attempt.resume = (plan.resume.attempt, plan.resume.step)
        try:
            if self._port is None:
                raise OSError(self._problem)
            self._prepare(order, self._port)
        except OSError as error:
            # The other ranks resume from memory, so this one may not quietly start from storage.
            attempt.failure = f"rank {attempt.rank} cannot restore: {error}" if attempt.resume else ""
            attempt.problem = f"the agent cannot use {self._folder}: {error}"
            self._session.inventory_changed()
        try:
            await in_thread(lambda: self._orbax.prepare(order.attempt, order.env))
        except OSError as error:
            attempt.problem = attempt.problem or f"the agent cannot prepare {self._orbax.path}: {error}"
            self._session.inventory_changed()
        return self.env

    def end_attempt(self) -> None:
        if self._attempt.fetch:
            self._attempt.fetch.cancel()
        self._attempt.has_all_sources.set()

    def sources(self, order: pb.Sources) -> None:
        if order.attempt == self._attempt.number:
            self._attempt.sources += order.sources
            self._attempt.has_all_sources.set()

    def prepare_spare(self) -> None:
        """Allocates one slot's pages now, so that the first fetch does not wait for them."""
        file = self._store.reserve_file
        if self._port is None or self._attempt.number or file.exists():
            return

        def allocate() -> None:
            with suppress(OSError):
                reserve(file, self._size // SLOTS)
            if self._attempt.number and not self._attempt.fetch:
                file.unlink(missing_ok=True)

        threading.Thread(target=allocate, daemon=True).start()

    def _prepare(self, order: pb.Start, port: AgentPort) -> None:
        plan = order.memory
        attempt = self._attempt
        self._store.roll_back(attempt.resume, order.attempt)
        if attempt.resume is None:
            self._store.free_pages()
            self._store.reserve_file.unlink(missing_ok=True)
        elif plan.distrust_own:
            self._store.drop(attempt.resume)
        told = settings.Settings(
            attempt=order.attempt,
            rank=attempt.rank,
            world=int(order.env.get("SLICEWAY_WORLD_SIZE", 1)),
            size=self._size,
            agent=port.address,
            secret=port.secret,
            token=attempt.token,
            keeper=plan.keeper,
            resume=attempt.resume,
            same_layout=plan.same_layout,
            blocking=plan.blocking,
        )
        settings.write(self._folder, told if order.HasField("memory") else None)
        if attempt.resume:
            attempt.sources += plan.sources
            attempt.fetch = Fetch(
                self._store, order, attempt.rank, port.secret, lambda line: print(line, file=sys.stderr)
            )
            threading.Thread(target=attempt.fetch.run, name="memory-fetch", daemon=True).start()

    # The methods below run in the server's threads.

    def _answer(self, request: Message) -> Message:
        kind = request["request"]
        if kind in ("prefetched", "sources", "problem", "keeper_problem", "failure"):
            return self._answer_worker(kind, request)
        saved_at = (_count(request["attempt"], 2**32), _count(request["step"], 2**64))
        match kind:
            case "manifests":
                copy = self._store.copy(saved_at)
                return {"slots": [(slot.number, manifest._asdict()) for slot, manifest in copy]}
            case "local":
                return {"local": self._store.local(saved_at, int(request["rank"]))}
            case "verify":
                if not self._store.verify(saved_at):
                    self._announce()
            case "keep" if saved_at[0] >= self._attempt.number or saved_at == self._attempt.resume:
                processes = _count(request["processes"], _MOST_PROCESSES + 1)
                process = _count(request["process"], processes)
                self._store.keep(
                    saved_at, _count(request["rank"], 2**32), process, processes, request["local"]
                )
                if not self._session.state.running:
                    self._announce()
            case "keep":
                raise ValueError("that attempt is over")
            case _:
                raise ValueError(f"there is no request {kind!r}")
        return {}

    def _answer_worker(self, kind: str, request: Message) -> Message:
        attempt = self._attempt
        if not hmac.compare_digest(request["token"], attempt.token):
            raise ValueError("only this agent's current worker may ask that")
        if kind == "prefetched" and attempt.fetch and attempt.resume:
            attempt.fetch.done.wait()
            return {"local": self._store.local(attempt.resume, attempt.rank)}
        if kind == "sources" and attempt.resume:
            if not attempt.has_all_sources.is_set():
                self._loop.call_soon_threadsafe(self._session.send_want, attempt.number)
                attempt.has_all_sources.wait(_SOURCES_SECONDS)
            return {"addresses": self._in_order_of_use(attempt.sources, attempt.resume)}
        if kind == "problem":
            attempt.problem = attempt.problem or _text(request["text"])
        elif kind == "keeper_problem":
            attempt.keeper_problem = _text(request["text"])
        elif kind == "failure":
            attempt.failure = attempt.failure or _text(request["text"])
        else:
            raise ValueError("this attempt does not resume from memory")
        self._announce()
        return {}

    def _in_order_of_use(self, sources: list[pb.Source], resume: SavedAt) -> list[str]:
        """One holder of each shard set, with this worker's own set first; then the second holders."""
        own_set = shard_set(manifest for _, manifest in self._store.copy(resume))
        holders: Counter[str] = Counter()
        order: dict[str, tuple[int, bool]] = {}
        for source in sources:
            if source.address not in order and not (self._port and source.address == self._port.address):
                order[source.address] = (holders[source.shard_set], source.shard_set != own_set)
                holders[source.shard_set] += 1
        return sorted(order, key=order.__getitem__)

    def _announce(self) -> None:
        self._loop.call_soon_threadsafe(self._session.inventory_changed)


def _count(value: object, limit: int) -> int:
    if not (isinstance(value, int) and 0 <= value < limit):
        raise ValueError(f"{value!r} is not a whole number below {limit}")
    return value


def _text(value: object) -> str:
    """Short, and valid UTF-8, as the coordinator's messages need."""
    return str(value)[:_LONGEST_TEXT].encode(errors="replace").decode()
