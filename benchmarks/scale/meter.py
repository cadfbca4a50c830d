"""What a stretch of work cost: time, CPU and memory from the kernel, and writes from the API server."""

import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from sliceway.kube.client import Client

_REQUESTS = re.compile(r"^apiserver_request_total\{(.*)\} (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="([^"]*)"')
_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
_RESOURCES = ("pods", "pods/binding", "multislicejobs", "multislicejobs/status", "jobs/status", "events")


@dataclass(slots=True)
class Cost:
    began: float  # Unix time
    seconds: float = 0
    cpu: dict[str, float] = field(default_factory=dict)  # seconds, by process
    peak: dict[str, float] = field(default_factory=dict)  # MB since it started, by process
    writes: Counter[str] = field(default_factory=Counter)

    @property
    def pod_writes(self) -> int:
        return sum(count for kind, count in self.writes.items() if kind.split()[1].startswith("pods"))


async def writes(client: Client) -> Counter[str]:
    """Every write so far, refused ones too, as in "POST pods". Nodes' reports and leases are left out."""
    counts = Counter[str]()
    for text, value in _REQUESTS.findall((await client.get("/metrics", bytes)).decode()):
        labels = dict(_LABEL.findall(text))
        resource = f"{labels['resource']}/{labels['subresource']}".rstrip("/")
        if labels["verb"] in _WRITES and resource in _RESOURCES:
            counts[f"{labels['verb']} {'dry-run' if labels['dry_run'] else resource}"] += int(float(value))
    return counts


def cpu_seconds(pids: Mapping[str, int]) -> dict[str, float]:
    return {name: sum(psutil.Process(pid).cpu_times()[:2]) for name, pid in pids.items()}


def peak_megabytes(pid: int) -> float:
    kibibytes = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e6


@asynccontextmanager
async def measure(client: Client, pids: Mapping[str, int]) -> AsyncIterator[Cost]:
    """Fills in the cost at the end. The block may set `seconds` itself, if it knows better."""
    writes_before, cpu_before = await writes(client), cpu_seconds(pids)
    cost = Cost(time.time())
    yield cost
    cost.seconds = cost.seconds or time.time() - cost.began
    cost.cpu = {name: used - cpu_before[name] for name, used in cpu_seconds(pids).items()}
    cost.peak = {name: peak_megabytes(pid) for name, pid in pids.items()}
    cost.writes = await writes(client) - writes_before
