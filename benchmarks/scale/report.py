"""Prints each figure as it comes, and remembers the targets that were missed."""

import os

from benchmarks.scale.meter import Cost


class Report:
    def __init__(self) -> None:
        self.missed: list[str] = []
        self._hosts = 0

    def heading(self, hosts: int) -> None:
        self._hosts = hosts
        print(f"\n== {hosts:,} hosts, on {os.cpu_count()} cores", flush=True)

    def cost(self, what: str, cost: Cost) -> None:
        used = ", ".join(f"{name} {cpu:.2f} s {cost.peak[name]:,.0f} MB" for name, cpu in cost.cpu.items())
        writes = ", ".join(f"{count:,} {kind}" for kind, count in cost.writes.most_common())
        print(f"\n{what}: {cost.seconds:.2f} s (load average {os.getloadavg()[0]:.1f})")
        print(f"    CPU, peak memory: {used}\n    writes: {writes or 'none'}", flush=True)

    def figure(self, what: str, value: float, note: str = "") -> None:
        number = f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
        print(f"  {what:62}{number:>9}  {note}".rstrip(), flush=True)

    def at_most(self, what: str, value: float, target: float) -> None:
        self._judge(what, value, f"at most {target:,}", value <= target)

    def at_least(self, what: str, value: float, target: float) -> None:
        self._judge(what, value, f"at least {target:,}", value >= target)

    def _judge(self, what: str, value: float, target: str, met: bool) -> None:
        self.figure(what, value, f"{target}: {'met' if met else 'MISSED'}")
        if not met:
            self.missed.append(f"{what}, at {self._hosts:,} hosts")
