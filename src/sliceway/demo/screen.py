"""The demo's output: one line for each thing that happens, so that it reads as well in a log."""

import time

from rich.console import Console
from rich.text import Text

from sliceway.kube.objects import Pod

_COLOURS = {"Fault": "red", "Failed": "red", "Recovering": "yellow", "Running": "green", "Succeeded": "green"}
_BAR_PER_LOSS = 8


class Screen:
    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(highlight=False, soft_wrap=True)
        self._began = time.monotonic()

    def say(self, label: str, message: str) -> None:
        clock = (f"{time.monotonic() - self._began:5.1f}s  ", "dim")
        self._console.print(
            Text.assemble(clock, (f"{label:<11}", f"bold {_COLOURS.get(label, 'cyan')}"), message)
        )

    def step(self, step: int, steps: int, loss: float) -> None:
        mark = "█" if self._console.encoding.startswith("utf") else "#"
        bar = mark * round(_BAR_PER_LOSS * loss) if 0 < loss < 6 else ""
        self.say("", f"step {step:2}/{steps}  loss {loss:.3f}  {bar}")

    def placement(self, slices: list[list[Pod]], before: list[list[Pod]] | None) -> None:
        for index, pods in enumerate(slices):
            change = ""
            if before:
                same = [pod.metadata.uid for pod in pods] == [pod.metadata.uid for pod in before[index]]
                change = "  (same pods)" if same else "  (moved to a free pool)"
            self.say("", f"slice {index} on {', '.join(pod.spec.node_name for pod in pods)}{change}")

    def table(self, title: str, rows: dict[str, str]) -> None:
        self._console.print(Text(f"\n{title}", "bold"))
        width = max(map(len, rows))
        for name, value in rows.items():
            self._console.print(Text(f"  {name:<{width}}  {value}"))
