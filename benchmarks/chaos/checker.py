"""What must hold whatever happens. It sees only the API and the workers, and uses no scheduler code."""

import re
from collections import Counter, defaultdict
from typing import Any

from sliceway.api import names
from tests.support.cluster import variables
from tests.support.serving import LWS

Json = dict[str, Any]

FINAL = ("Succeeded", "Failed", "Cancelled")
CHIPS = ("google.com/tpu", "nvidia.com/gpu", "aws.amazon.com/neuron")
# A coordinator that has the verdict on a save plan sends it as soon as an agent reconnects.
VERDICT_SECONDS = 5
EXCUSED_SILENCES = 2
RENTED_HOST_CHIPS = 4
SERVING = "serving"  # what `job_of` says of a serving pod


def chips_in(resources: Json) -> int:
    return sum(int(resources.get(name, 0)) for name in CHIPS)


def chips_of(pod: Json) -> int:
    return sum(chips_in(each["resources"].get("limits", {})) for each in pod["spec"]["containers"])


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def job_of(pod: Json) -> str:
    return str(pod["metadata"]["labels"].get(names.JOB_UID_LABEL, SERVING))


class Checker:
    """Collects violations as it is told what happens. Jobs are known by UID, except in `podless`."""

    def __init__(self, capacity: dict[str, int]) -> None:
        self.violations: dict[str, None] = {}
        self.jobs: dict[str, Json] = {}  # by UID, as last seen
        self.pods: dict[str, Json] = {}
        self.asking: dict[str, Json] = {}  # the pods and requests that are there for the autoscaler
        self.expected: dict[str, set[str]] = {}  # the phases that each submitted job may end in
        self.deleted: set[str] = set()  # on purpose
        # A leader that wakes after losing its Lease can still create one pod, on a host that has been given
        # away. The kubelet refuses it. Such a pod must still go, and never start a worker beside another's.
        self.late_pods: set[str] = set()
        self.bystander = ""  # the job that no fault is aimed at
        self.podless: set[str] = set()  # the names of jobs that must never get a pod
        self.lingering: set[str] = set()  # jobs that need not end before they are cancelled
        self.unwritable: set[str] = set()  # jobs too large to take a status, or a cancel
        self.most_chips: dict[str, dict[str, int]] = {}  # what some queues' rules allow, by family
        self.resumes = 0  # how many starts had a checkpoint that they had to resume from
        self.served: set[str] = set()  # the serving pods that were bound
        self._crashes = Counter[str]()
        self._silent_hosts: defaultdict[str, list[str]] = defaultdict(list)  # by job
        self._damaged: set[str] = set()  # hosts, in this round
        self._known_step = Counter[str]()  # the newest checkpoint that each job's status has shown
        self._steps_back: dict[tuple[str, int], str] = {}  # by job and attempt, until a warning owns up
        self._warned: set[tuple[str, int]] = set()  # the attempts around which a StepBack warning stood
        self._committed_plans: set[tuple[str, int, int]] = set()  # by job, attempt and proposal
        self._capacity = capacity
        self._ranks: dict[tuple[str, int, int], str] = {}  # the pod of each job, attempt and rank
        self._latest: dict[str, int] = {}  # attempt, by pod
        self._working: defaultdict[str, dict[str, int]] = defaultdict(dict)  # chips by node and pod
        self._succeeded: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
        self._whole: set[str] = set()  # jobs with an attempt in which every rank exited 0

    def object(self, violation: str) -> None:
        self.violations[violation] = None

    def job_changed(self, job: Json) -> None:
        uid = job["metadata"]["uid"]
        name = job["metadata"]["name"]
        before = self.jobs.get(uid, {}).get("status", {})
        status = job.get("status", {})
        phase = status.get("phase")
        self.jobs[uid] = job
        if before.get("phase") in FINAL and phase != before["phase"]:
            self.object(f"job {name} went from {before['phase']} to {phase}")
        if status.get("attempt", 0) < before.get("attempt", 0):
            self.object(f"job {name} went back from attempt {before['attempt']}")
        if phase in FINAL and phase not in self.expected.get(uid, FINAL):
            self.object(f"job {name} ended {phase}: {status.get('message')}")
        if phase == "Succeeded" and uid not in self._whole:
            self.object(f"job {name} succeeded, though in no attempt did every worker exit 0")
        self._check_containment(uid, name, status)
        self._known_step[uid] = max(self._known_step[uid], status.get("checkpointStep", 0))
        if any(warning["reason"] == "StepBack" for warning in status.get("warnings", ())):
            self._warned.add((uid, status.get("attempt", 0)))

    def _check_containment(self, uid: str, name: str, status: Json) -> None:
        """A job pays only for what it did itself."""
        if uid == self.bystander and (status["phase"] != "Running" or len(status["attempts"]) > 1):
            self.object(f"the bystander {name} was disturbed: {status['attempts'][0].get('message')}")
        if status.get("countedRestarts", 0) > self._crashes[uid] + self._excess_faults(uid):
            failure = status.get("lastFailure", {}).get("message")
            self.object(f"job {name} used up a restart, though it had not crashed: {failure}")
        for attempt in status.get("attempts", ()):
            blamed = self._capacity.keys() & re.findall(r"[\w-]+", attempt.get("message", ""))
            if attempt.get("cause") == "HostFault" and not blamed <= self._damaged:
                self.object(f"job {name} blamed a healthy host: {attempt['message']}")
        if status.get("phase") == "Failed" and not status.get("message"):
            self.object(f"job {name} failed with no cause given")

    def _excess_faults(self, job: str) -> int:
        """A job whose agents keep falling silent on Ready nodes is blamed in the end, by design."""
        return max(0, len(self._silent_hosts[job]) - EXCUSED_SILENCES)

    def queue_changed(self, queue: Json) -> None:
        """No edit gains what a submission could not."""
        name = queue["metadata"]["name"]
        for family, most in self.most_chips.get(name, {}).items():
            if (used := queue.get("status", {}).get("used", {}).get(family, 0)) > most:
                self.object(f"queue {name} is charged for {used} {family} chips, and its rules allow {most}")

    def resumed(self, job: str, attempt: int, step: int, newest: int) -> None:
        """A worker started from `step` while its folder held `newest`. A step back needs a warning."""
        saved = max(newest, self._known_step[job])
        self.resumes += saved > 0
        if step < saved:
            name = self.jobs.get(job, {}).get("metadata", {}).get("name", job)
            problem = f"job {name} stepped back in silence: attempt {attempt} began at {step}, not {saved}"
            self._steps_back[job, attempt] = problem

    def plan_committed(self, job: str, attempt: int, proposal: int) -> None:
        self._committed_plans.add((job, attempt, proposal))

    def verdict_missed(self, pod: Json, attempt: int, proposal: int, waited: float) -> None:
        """A worker that voted for a save plan stopped waiting, after this long on an open stream."""
        if waited > VERDICT_SECONDS and (job_of(pod), attempt, proposal) in self._committed_plans:
            self.object(f"pod {pod['metadata']['name']} never heard of a save plan that its peers follow")

    def worker_crashed(self, job: str) -> None:
        self._crashes[job] += 1

    def host_damaged(self, host: str, silently: bool = False) -> None:
        self._damaged.add(host)
        for pod in self.pods.values():
            if silently and pod["spec"].get("nodeName") == host:
                self._silent_hosts[job_of(pod)].append(host)

    def end_round(self) -> None:
        """Called once every status has been seen, so that no warning is still on its way."""
        for attempt, problem in self._steps_back.items():
            if attempt not in self._warned:
                self.object(problem)
        self._steps_back.clear()
        self._damaged.clear()

    def job_removed(self, job: Json) -> None:
        self.jobs.pop(job["metadata"]["uid"], None)
        if job["metadata"]["uid"] not in self.deleted:
            self.object(f"job {job['metadata']['name']} was lost")

    def pod_changed(self, pod: Json, in_order: bool = True) -> None:
        """A fresh list is not in order: a new pod may come before the news that an old one went."""
        if names.PLACEHOLDER_LABEL in pod["metadata"]["labels"]:
            self.request_changed(pod)
            return
        self.pods[pod["metadata"]["uid"]] = pod
        node = pod["spec"].get("nodeName")
        owners = {
            each["metadata"]["name"]: chips_of(each)
            for each in self.pods.values()
            if each["spec"].get("nodeName") == node and not has_ended(each)
            if each["metadata"]["name"] not in self.late_pods
        }
        if in_order and node and sum(owners.values()) > self._capacity.get(node, RENTED_HOST_CHIPS):
            self.object(f"chips of {node} have two owners: {sorted(owners)}")
        if (job := pod["metadata"]["labels"].get(names.JOB_LABEL)) in self.podless:
            self.object(f"job {job} got a pod, though it cannot run")
        if node and job_of(pod) == SERVING:
            self._check_serving(pod)
        if "SLICEWAY_ATTEMPT" in (env := variables(pod)):  # it has no agent, and works from birth
            self._claim_rank(pod, env)

    def _check_serving(self, pod: Json) -> None:
        """A group lies in one domain, and a pod within its queue's quota is never evicted."""
        name = pod["metadata"]["name"]
        labels = pod["metadata"]["labels"]
        self.served.add(pod["metadata"]["uid"])
        reasons = {each.get("reason") for each in pod["status"].get("conditions", ())}
        if "EvictionByEvictionAPI" in reasons and labels[names.QUEUE_LABEL] in self.most_chips:
            self.object(f"serving pod {name} was evicted, though it did not borrow")
        domains = {
            each["spec"]["nodeName"].rpartition("-")[0]
            for each in self.pods.values()
            if each["metadata"]["labels"].get("app") == labels["app"] and "nodeName" in each["spec"]
            if not has_ended(each) and "deletionTimestamp" not in each["metadata"]
        }
        if LWS + "name" in labels and len(domains) > 1:
            self.object(f"the group of {name} is split over {sorted(domains)}")

    def pod_removed(self, pod: Json) -> None:
        self.pods.pop(pod["metadata"]["uid"], None)
        self.request_removed(pod)

    def request_changed(self, request: Json) -> None:
        self.asking[request["metadata"]["uid"]] = request

    def request_removed(self, request: Json) -> None:
        self.asking.pop(request["metadata"]["uid"], None)

    def worker_started(self, pod: Json, env: dict[str, str]) -> None:
        uid = pod["metadata"]["uid"]
        node = pod["spec"]["nodeName"]
        attempt = int(env["SLICEWAY_ATTEMPT"])
        if attempt <= self._latest.get(uid, 0):
            self.object(f"pod {pod['metadata']['name']} ran attempt {attempt} after {self._latest[uid]}")
        self._latest[uid] = attempt
        self._working[node][uid] = chips_of(pod)
        if sum(self._working[node].values()) > self._capacity.get(node, RENTED_HOST_CHIPS):
            self.object(f"chips of {node} have two workers")
        self._claim_rank(pod, env)

    def worker_ended(self, pod: Json, env: dict[str, str], succeeded: bool) -> None:
        self._working[pod["spec"]["nodeName"]].pop(pod["metadata"]["uid"], None)
        job = job_of(pod)
        if succeeded:
            ranks = self._succeeded[job, int(env["SLICEWAY_ATTEMPT"])]
            ranks.add(int(env["SLICEWAY_RANK"]))
            if len(ranks) == int(env["SLICEWAY_WORLD_SIZE"]):
                self._whole.add(job)

    def loose_ends(self) -> list[str]:
        """The jobs, pods and requests that have yet to end. Once the faults stop, none may remain."""
        ends = []
        for uid in self.expected.keys() - self.deleted - self.lingering:
            job = self.jobs.get(uid, {"metadata": {"name": uid}})
            if (status := job.get("status", {})).get("phase") not in FINAL:
                state = f"{status.get('phase')}: {status.get('message')}"
                ends.append(f"job {job['metadata']['name']} has not ended: {state}")
        for pod in self.pods.values():
            if job_of(pod) not in self.jobs:
                ends.append(f"pod {pod['metadata']['name']} is orphaned")
            elif not has_ended(pod) and job_of(pod) not in self.lingering:
                ends.append(f"pod {pod['metadata']['name']} still holds chips")
        ends += [f"the request {each['metadata']['name']} is left over" for each in self.asking.values()]
        return ends

    def _claim_rank(self, pod: Json, env: dict[str, str]) -> None:
        name = pod["metadata"]["name"]
        job = job_of(pod)
        attempt = int(env["SLICEWAY_ATTEMPT"])
        rank = int(env["SLICEWAY_RANK"])
        if (first := self._ranks.setdefault((job, attempt, rank), name)) != name:
            self.object(f"attempt {attempt} was repeated: {first} and {name} both had rank {rank}")
