"""Breaks a real training job again and again on a dev cluster, and exits 1 if it loses more than it should.

    python -m benchmarks.memory_faults [--framework jax|torch] [--faults N] [--seed N] [--standby]

The job has two slices of two hosts, and saves in memory at every step and to storage at every hundredth.
It is multi-process JAX (100 faults by default) or PyTorch with hybrid FSDP (20). The seed chooses each fault
and its victim; where in a step or a save it lands is up to the machine.

    kill           SIGKILL to one training process
    slice loss     a host fails, with its RAM, and its slice is replaced
    flip           a byte flips in every slot of one host; then the gang is killed
    flip in both   the same in both replicas of a shard, from the newest step that every host has onwards

Afterwards the same job runs unbroken. Every process's state (arrays, RNG and iterator) must be the same in
both runs at every step and after every restore. Storage must not be read while a good copy exists, and no
fault but the last kind may lose more than two steps.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from sliceway.devcluster.cluster import DevCluster
from sliceway.worker.helper.memory.slots import SlotFolder
from tests.support.cluster import Cluster, Json, job
from tests.support.memory_hosts import flip_byte
from tests.support.training import NODE

FLEET = "v5e-8=3"
# The same few hosts fail again and again, which must not add up to a quarantine or to long waits.
CONFIG = {"timings": {"strikeWindow": "1s", "backoff": "1ms", "maxBackoff": "1ms"}}
KINDS = ("kill", "slice loss", "flip", "flip in both")
MOST_STEPS_LOST = 2

_HOSTS_PER_SLICE = 2
_PROCESSES = 4
_PATIENCE = 600
_HEADROOM = 100  # steps that the gang may run past the planned step of a fault


@dataclass(frozen=True)
class Outcome:
    kind: str
    has_good_copy: bool
    source: str
    steps_lost: int


class Job:
    """One of the programs in tests/support/trainers as a job, and its journal."""

    def __init__(self, cluster: Cluster, root: Path, framework: str, name: str) -> None:
        self.cluster = cluster
        self.name = f"{framework}-{name}"
        self.folder = root / self.name
        self.entries: list[Json] = []
        self._framework = framework
        self._bytes_read = 0
        (self.folder / "storage").mkdir(parents=True)
        (self.folder / "journal").touch()

    def submit(self, standby: bool) -> None:
        trainer = ["-m", f"tests.support.trainers.memory_{self._framework}_trainer", self.folder]
        is_torch = self._framework == "torch"
        manifest = job(
            self.name,
            ["torchrun" if is_torch else sys.executable, *trainer],
            "v5e-8",
            slices=_PROCESSES // _HOSTS_PER_SLICE,
            framework="PyTorch" if is_torch else "JAX",
            env={"PYTHONPATH": Path(__file__).parents[1], "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1},
            checkpoint={
                "dir": str(self.folder / "storage"),
                "committed": "step_{step}/done",
                "memory": {"size": "16Mi", "steps": 1},
            },
            recovery={"maxRestarts": 1000, "standby": standby},
        )
        manifest["spec"]["template"]["spec"]["containers"][0]["env"].append(NODE)
        self.cluster.apply(manifest)

    def run_until(self, step: int, then_exit: bool = False) -> None:
        (self.folder / "next-limit").write_text(f"{step} exit" if then_exit else str(step))
        (self.folder / "next-limit").replace(self.folder / "limit")

    def finish_at(self, step: int) -> Json:
        self.run_until(step, then_exit=True)
        self.wait(lambda: self.last_step() >= step, f"step {step}")
        status = self.cluster.wait_for_phase(self.name, "Succeeded", _PATIENCE)
        self._read_journal()
        return status

    def wait(self, condition, what: str):
        """Reads the journal until the condition holds."""
        return self.cluster.wait_for(lambda: self._read_journal() or condition(), _PATIENCE, what)

    def events(self, event: str, attempt: int | None = None) -> list[Json]:
        return [
            each for each in self.entries if each["event"] == event and attempt in (None, each["attempt"])
        ]

    def last_step(self, attempt: int | None = None) -> int:
        return max((each["step"] for each in self.events("step", attempt)), default=0)

    def training_after(self, attempt: int) -> list[Json]:
        """Waits for a later attempt to take a step. Returns what its processes noted when they began."""

        def started() -> list[Json]:
            latest = max((each["attempt"] for each in self.events("step")), default=0)
            return self.events("start", latest) if latest > attempt else []

        return sorted(self.wait(started, f"steps after attempt {attempt}"), key=lambda each: each["process"])

    def has_standbys(self) -> bool:
        logs = [self.cluster.logs(pod) for pod in self.cluster.pods(self.name)]
        return all("the standby is ready" in log.rpartition(" starting (rank")[2] for log in logs)

    def _read_journal(self) -> None:
        with (self.folder / "journal").open("rb") as file:
            file.seek(self._bytes_read)
            lines = file.read().split(b"\n")[:-1]
        self._bytes_read += sum(len(line) + 1 for line in lines)
        self.entries += map(json.loads, lines)


def choose_kinds(count: int, chance: random.Random) -> list[str]:
    """Every four faults have each kind once, in a seeded order."""
    return [kind for _ in range(0, count, len(KINDS)) for kind in chance.sample(KINDS, len(KINDS))][:count]


def flip_bytes(workers: list[Json], victim: int, in_both: bool, chance: random.Random) -> bool:
    """Damages slots of a frozen gang. Returns whether some step still has a good copy of everything."""
    copies = [SlotFolder(worker["memory"]).copies() for worker in workers]
    common = sorted(set.intersection(*map(set, copies)))
    if in_both:
        replicas = range(victim % _HOSTS_PER_SLICE, _PROCESSES, _HOSTS_PER_SLICE)
        targets = [copy for each in replicas for at, copy in copies[each].items() if at >= common[-1]]
    else:
        targets = list(copies[victim].values())
    place = chance.random()
    for ((slot, manifest),) in targets:
        flip_byte(slot.data, int(place * manifest.size))
    return not in_both or len(common) > 1


def inflict(run: Job, workers: list[Json], kind: str, chance: random.Random) -> bool:
    """Returns whether a good copy is sure to be left."""
    victim = chance.randrange(_PROCESSES)
    if kind == "slice loss":
        run.cluster.fail(workers[victim]["node"])
        return True
    processes = [psutil.Process(worker["pid"]) for worker in workers]
    if kind == "kill":
        processes[victim].kill()
        return True
    for process in processes:
        process.suspend()
    run.cluster.wait_for(lambda: all(map(_is_frozen, processes)))
    has_good_copy = flip_bytes(workers, victim, kind == "flip in both", chance)
    # The whole gang dies frozen, or the rest would seal a save that is still in flight.
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return has_good_copy


def _is_frozen(process: psutil.Process) -> bool:
    return all(psutil.Process(thread.id).status() == psutil.STATUS_STOPPED for thread in process.threads())


def break_repeatedly(run: Job, kinds: list[str], chance: random.Random, standby: bool) -> list[Outcome]:
    run.run_until(_HEADROOM)
    run.submit(standby)
    workers = run.training_after(0)
    outcomes = []
    for kind in kinds:
        attempt, first = workers[0]["attempt"], workers[0]["step"]
        # A crash before the controller has seen progress would rightly make it distrust the resumed step.
        run.run_until(first + 5)
        run.cluster.wait_for(lambda first=first: run.cluster.status(run.name).get("memoryStep", 0) > first)
        if standby:
            run.wait(run.has_standbys, "standbys")
        target = run.wait(lambda attempt=attempt: run.last_step(attempt), "a step") + chance.randint(3, 30)
        run.run_until(target + _HEADROOM)
        run.wait(lambda attempt=attempt, target=target: run.last_step(attempt) >= target, f"step {target}")
        began = time.monotonic()
        has_good_copy = inflict(run, workers, kind, chance)

        before, workers = workers, run.training_after(attempt)
        for node in {each["node"] for each in before} - {each["node"] for each in workers}:
            run.cluster.repair(node)
        later = [each for each in run.events("storage") if each["attempt"] > attempt]
        lost = run.last_step(attempt) - workers[0]["step"]
        outcomes.append(Outcome(kind, has_good_copy, "Storage" if later else "Memory", lost))
        print(
            f"{len(outcomes):4} {kind:13} step {workers[0]['step']:5} from {outcomes[-1].source:8} "
            f"lost {lost:3} in {time.monotonic() - began:5.1f} s",
            file=sys.stderr,
            flush=True,
        )
    return outcomes


def find_violations(broken: list[Json], unbroken: list[Json], outcomes: list[Outcome]) -> list[str]:
    """Compares two journals, and each fault's outcome with what it may cost."""

    def states(journal: list[Json]) -> list[tuple[tuple[int, int], str]]:
        return [((each["step"], each["process"]), each["digest"]) for each in journal if "digest" in each]

    expected = dict(states(unbroken))
    violations = [
        f"process {process} differs from the unbroken run at step {step}"
        for (step, process), digest in states(broken)
        if expected.get((step, process)) != digest
    ][:5]
    if missing := expected.keys() - dict(states(broken)).keys():
        step, process = min(missing)
        violations.append(f"process {process} never finished step {step}")
    for number, outcome in enumerate(outcomes, 1):
        if outcome.has_good_copy and outcome.source != "Memory":
            violations.append(f"fault {number} ({outcome.kind}) read storage while a good copy existed")
        elif outcome.kind != "flip in both" and outcome.steps_lost > MOST_STEPS_LOST:
            violations.append(f"fault {number} ({outcome.kind}) lost {outcome.steps_lost} steps")
    return violations


def run_faults(
    cluster: Cluster, root: Path, framework: str, faults: int, seed: int, standby: bool = False
) -> tuple[list[Outcome], list[str]]:
    """Returns each fault's outcome, and what went against the targets."""
    chance = random.Random(seed)
    broken = Job(cluster, root, framework, "broken")
    outcomes = break_repeatedly(broken, choose_kinds(faults, chance), chance, standby)
    last = int((broken.folder / "limit").read_text())
    broken.finish_at(last)

    unbroken = Job(cluster, root, framework, "unbroken")
    unbroken.run_until(last)
    unbroken.submit(standby=False)
    restarts = unbroken.finish_at(last).get("restarts")
    violations = find_violations(broken.entries, unbroken.entries, outcomes)
    return outcomes, violations + (["the unbroken run was restarted"] if restarts else [])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--framework", choices=("jax", "torch"), default="jax")
    parser.add_argument("--faults", type=int, help="default: 100 for jax, 20 for torch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--standby", action="store_true", help="set recovery.standby, and let standbys park first"
    )
    options = parser.parse_args()
    faults = {"jax": 100, "torch": 20}[options.framework] if options.faults is None else options.faults
    if faults < 1:
        parser.error("--faults must be positive")

    print(f"{options.framework}, seed {options.seed}; {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as root, DevCluster.up(f"{root}/cluster", FLEET, config=CONFIG) as dev:
        outcomes, violations = run_faults(
            Cluster(dev), Path(root), options.framework, faults, options.seed, options.standby
        )
    print("fault         count  from memory  most steps lost")
    for kind, count in sorted(Counter(outcome.kind for outcome in outcomes).items()):
        own = [outcome for outcome in outcomes if outcome.kind == kind]
        from_memory = sum(outcome.source == "Memory" for outcome in own)
        print(f"{kind:13}{count:6}{from_memory:13}{max(outcome.steps_lost for outcome in own):17}")
    print("\n".join(f"MISSED: {each}" for each in violations) or "bit-identical at every step; targets met")
    return int(bool(violations))


if __name__ == "__main__":
    sys.exit(main())
