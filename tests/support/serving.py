"""Manifests of serving workloads, and what their pods say."""

import re
import sys

from sliceway.api import names
from tests.support.cluster import container, job

LWS = "leaderworkerset.sigs.k8s.io/"
TPU = "google.com/tpu"


def template(name, accelerator="v5e-4", queue="serving", command="exec sleep 1000", main=None, **spec):
    """`main` adds to the container, and other keywords to the pod's spec."""
    labels = {"app": name, names.QUEUE_LABEL: queue, names.ACCELERATOR_LABEL: accelerator}
    defaults = {
        "schedulerName": "sliceway",
        "tolerations": [{"key": TPU, "operator": "Exists"}],
        "containers": [container(command, resources={"limits": {TPU: "4"}}) | (main or {})],
    }
    return {"metadata": {"labels": labels}, "spec": defaults | spec}


def deployment(name, replicas, pod=None, **spec):
    spec |= {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
    spec["template"] = pod or template(name)
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def lone_pod(name, **fields):
    made = template(name, **fields)
    made["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **made}


def group_pod(service, rank, size, accelerator, **fields):
    """Named, labelled and annotated as LeaderWorkerSet does it, for group 0."""
    made = lone_pod(service, accelerator=accelerator, **fields)
    metadata = made["metadata"]
    metadata["name"] = f"{service}-0-{rank}" if rank else f"{service}-0"
    metadata["labels"] |= {LWS + "name": service, LWS + "group-index": "0", LWS + "worker-index": str(rank)}
    metadata["annotations"] = {LWS + "size": str(size)}
    return made


def condition(pod, kind):
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == kind), {})


def is_ready(pod):
    return condition(pod, "Ready").get("status") == "True" and "deletionTimestamp" not in pod["metadata"]


class ElasticJax:
    """The demo's trainer as an elastic job. Its output goes to files, which outlast its pods."""

    name = "elastic"

    def __init__(self, cluster, folder, slices):
        self._cluster = cluster
        self._folder = folder
        train = f"{sys.executable} -m sliceway.demo.train --steps=1000000 --layers=1 --min-step-seconds=0.2"
        command = f"exec {train} > {folder}/log-$SLICEWAY_ATTEMPT-$SLICEWAY_RANK 2>&1"
        saves = {"dir": f"{folder}/checkpoints"}
        cluster.apply(job(self.name, command, "v5e-4", slices=slices, minSlices=1, checkpoint=saves))

    def steps(self, attempt):
        log = self._folder / f"log-{attempt}-0"
        return (
            [int(n) for n in re.findall(r"^step (\d+) loss", log.read_text(), re.M)] if log.exists() else []
        )

    def wait_for_steps(self, slices, after_attempt=0):
        """Returns a later attempt, once it has this size and the controller has seen it take steps."""

        def training():
            status = self._cluster.status(self.name)
            attempt = (status.get("attempts") or [{"number": 0}])[-1]
            steps = self.steps(attempt["number"])
            is_new = attempt["number"] > after_attempt and attempt["slices"] == slices
            return is_new and len(steps) > 2 and status.get("step", 0) >= steps[2] and attempt["number"]

        return self._cluster.wait_for(training, 300, f"steps on {slices} slices")

    def lost_no_steps(self):
        """Whether, over all its attempts, it has taken each step once."""
        attempts = range(1, self._cluster.status(self.name)["attempt"] + 1)
        steps = [step for attempt in attempts for step in self.steps(attempt)]
        return steps == list(range(steps[0], steps[0] + len(steps)))
