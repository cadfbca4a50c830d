"""What must hold whatever happens. It sees only the API and the workers, and uses no scheduler code."""

from collections import defaultdict
from typing import Any

from sliceway.api import names
from tests.support.cluster import variables

Json = dict[str, Any]

FINAL = ("Succeeded", "Failed", "Cancelled")
CHIPS = ("google.com/tpu", "nvidia.com/gpu", "aws.amazon.com/neuron")


def chips_in(resources: Json) -> int:
    return sum(int(resources.get(name, 0)) for name in CHIPS)


def chips_of(pod: Json) -> int:
    return sum(chips_in(each["resources"].get("limits", {})) for each in pod["spec"]["containers"])


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


class Checker:
    def __init__(self, capacity: dict[str, int]) -> None:
        self.violations: dict[str, None] = {}
        self.jobs: dict[str, Json] = {}  # by UID, as last seen
        self.pods: dict[str, Json] = {}
        self.expected: dict[str, set[str]] = {}  # the phases that each submitted job may end in
        self.deleted: set[str] = set()  # on purpose
        # A lease does not fence, so a woken leader's last create can land on a host that has been given away.
        # The kubelet refuses it. Such a pod must still go, and may never start a worker beside another's.
        self.late_pods: set[str] = set()
        self._capacity = capacity
        self._ranks: dict[tuple[str, int, int], str] = {}  # the pod of each job, attempt and rank
        self._latest: dict[str, int] = {}  # attempt, by pod
        self._working: defaultdict[str, dict[str, int]] = defaultdict(dict)  # chips by node and pod
        self._succeeded: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
        self._whole: set[str] = set()  # jobs with an attempt in which every rank exited 0

    def object(self, violation: str) -> None:
        self.violations[violation] = None

    def job_changed(self, job: Json) -> None:
        uid, name = job["metadata"]["uid"], job["metadata"]["name"]
        before, status = self.jobs.get(uid, {}).get("status", {}), job.get("status", {})
        self.jobs[uid], phase = job, status.get("phase")
        if before.get("phase") in FINAL and phase != before["phase"]:
            self.object(f"job {name} went from {before['phase']} to {phase}")
        if status.get("attempt", 0) < before.get("attempt", 0):
            self.object(f"job {name} went back from attempt {before['attempt']}")
        if phase in FINAL and phase not in self.expected.get(uid, FINAL):
            self.object(f"job {name} ended {phase}: {status.get('message')}")
        if phase == "Succeeded" and uid not in self._whole:
            self.object(f"job {name} succeeded, though in no attempt did every worker exit 0")

    def job_removed(self, job: Json) -> None:
        self.jobs.pop(job["metadata"]["uid"], None)
        if job["metadata"]["uid"] not in self.deleted:
            self.object(f"job {job['metadata']['name']} was lost")

    def pod_changed(self, pod: Json, in_order: bool = True) -> None:
        """A fresh list is not in order: a new pod may come before the news that an old one went."""
        self.pods[pod["metadata"]["uid"]] = pod
        node = pod["spec"].get("nodeName")
        owners = {
            each["metadata"]["name"]: chips_of(each)
            for each in self.pods.values()
            if each["spec"].get("nodeName") == node and not has_ended(each)
            if each["metadata"]["name"] not in self.late_pods
        }
        if in_order and node and sum(owners.values()) > self._capacity[node]:
            self.object(f"chips of {node} have two owners: {sorted(owners)}")
        if "SLICEWAY_ATTEMPT" in (env := variables(pod)):  # it has no agent, and works from birth
            self._claim_rank(pod, env)

    def pod_removed(self, pod: Json) -> None:
        self.pods.pop(pod["metadata"]["uid"], None)

    def worker_started(self, pod: Json, env: dict[str, str]) -> None:
        uid, node, attempt = pod["metadata"]["uid"], pod["spec"]["nodeName"], int(env["SLICEWAY_ATTEMPT"])
        if attempt <= self._latest.get(uid, 0):
            self.object(f"pod {pod['metadata']['name']} ran attempt {attempt} after {self._latest[uid]}")
        self._latest[uid], self._working[node][uid] = attempt, chips_of(pod)
        if sum(self._working[node].values()) > self._capacity[node]:
            self.object(f"chips of {node} have two workers")
        self._claim_rank(pod, env)

    def worker_ended(self, pod: Json, env: dict[str, str], succeeded: bool) -> None:
        self._working[pod["spec"]["nodeName"]].pop(pod["metadata"]["uid"], None)
        job = pod["metadata"]["labels"][names.JOB_UID_LABEL]
        if succeeded:
            ranks = self._succeeded[job, int(env["SLICEWAY_ATTEMPT"])]
            ranks.add(int(env["SLICEWAY_RANK"]))
            if len(ranks) == int(env["SLICEWAY_WORLD_SIZE"]):
                self._whole.add(job)

    def loose_ends(self) -> list[str]:
        """What a calm cluster must come to have none of."""
        ends = []
        for uid in self.expected.keys() - self.deleted:
            job = self.jobs.get(uid, {"metadata": {"name": uid}})
            if (status := job.get("status", {})).get("phase") not in FINAL:
                state = f"{status.get('phase')}: {status.get('message')}"
                ends.append(f"job {job['metadata']['name']} has not ended: {state}")
        for pod in self.pods.values():
            if pod["metadata"]["labels"][names.JOB_UID_LABEL] not in self.jobs:
                ends.append(f"pod {pod['metadata']['name']} is orphaned")
            elif not has_ended(pod):
                ends.append(f"pod {pod['metadata']['name']} still holds chips")
        return ends

    def _claim_rank(self, pod: Json, env: dict[str, str]) -> None:
        name, job = pod["metadata"]["name"], pod["metadata"]["labels"][names.JOB_UID_LABEL]
        attempt, rank = int(env["SLICEWAY_ATTEMPT"]), int(env["SLICEWAY_RANK"])
        if (first := self._ranks.setdefault((job, attempt, rank), name)) != name:
            self.object(f"attempt {attempt} was repeated: {first} and {name} both had rank {rank}")
