"""The memory tiers of several agents in one process, with real folders and ports and no coordinator."""

import asyncio
import threading
from contextlib import contextmanager

from sliceway.worker.agent.memory import MemoryTier
from sliceway.worker.agent.network.port import AgentPort
from sliceway.worker.helper.memory import settings
from sliceway.worker.helper.memory.restore import restore
from sliceway.worker.helper.memory.save import Saver
from sliceway.worker.helper.memory.slots import SlotFolder
from sliceway.worker.helper.memory.trees import Outline, Tree
from sliceway.worker.helper.memory.worker_process import WorkerProcess
from sliceway.worker.protocol import coordinator_pb2 as pb

SECRET = "the job's secret"


class Position:
    """A data iterator's state, as `local`."""

    def __init__(self, value=None):
        self.value = value

    def get_state(self):
        return self.value

    def set_state(self, value):
        self.value = value


class Host:
    """One agent's memory tier. This class is its session, and can act as its worker's processes."""

    def __init__(self, hosts, folder, size):
        folder.mkdir()
        self.folder = folder
        self.state = pb.State()
        self.wants = 0
        self._hosts = hosts
        self._savers = {}
        self.tier = MemoryTier(str(folder), size, AgentPort("127.0.0.1", SECRET), self)
        hosts.run(self.tier.open())
        self.address = f"127.0.0.1:{self.tier.inventory().port}"

    def inventory_changed(self):
        self.state.memory.CopyFrom(self.tier.inventory())

    def send_want(self, attempt):
        self.wants += 1
        saved_at = self.process().settings.resume
        sources = [source for host in self._hosts.all if (source := host.source(saved_at))]
        self.tier.sources(pb.Sources(attempt=attempt, sources=sources))

    def start(self, attempt=1, rank=0, world=1, resume=None, **plan):
        plan = pb.MemoryPlan(**{"same_layout": True, **plan})
        if resume:
            plan.resume.attempt, plan.resume.step = resume
        self.state = pb.State(attempt=attempt, running=True)
        self._savers = {}
        env = {"SLICEWAY_RANK": str(rank), "SLICEWAY_WORLD_SIZE": str(world)}
        return self._hosts.run(self.tier.begin_attempt(pb.Start(attempt=attempt, env=env, memory=plan)))

    def process(self, index=0, count=1):
        return WorkerProcess(str(self.folder), settings.read(self.folder), index, count)

    def saver(self, state_like, index=0, count=1):
        if index not in self._savers:
            self._savers[index] = Saver(self.process(index, count), Outline(Tree(state_like)))
        return self._savers[index]

    def save(self, step, state, local=None, index=0, count=1):
        saver = self.saver(state, index, count)
        saver.save(step, state, local)
        saver.wait()

    def restore(self, state_like, local=None, index=0, count=1):
        process = self.process(index, count)
        return restore(process, process.settings.resume, Tree(state_like), local)

    def steps(self):
        return [sealed.step for sealed in self.tier.inventory().sealed]

    def source(self, saved_at):
        for sealed in self.tier.inventory().sealed:
            if (sealed.attempt, sealed.step) == saved_at:
                return pb.Source(address=self.address, shard_set=sealed.shard_set)
        return None

    def flip(self, saved_at, shard=0):
        slot, manifest = SlotFolder(self.folder).copies()[saved_at][0]
        flip_byte(slot.data, manifest.shards[shard].offset)

    def fail(self):
        self._hosts.all.remove(self)
        self.tier.close()


def flip_byte(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        (byte,) = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ 0x10]))


class Hosts:
    def __init__(self, folder, loop):
        self.all = []
        self._folder = folder
        self._loop = loop
        self._made = 0

    def add(self, size=1 << 30):
        self._made += 1
        self.all.append(Host(self, self._folder / f"host-{self._made}", size))
        return self.all[-1]

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


@contextmanager
def memory_hosts(folder):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    hosts = Hosts(folder, loop)
    try:
        yield hosts
    finally:
        for host in hosts.all:
            host.tier.close()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
