"""Asks the API server, in a dry run, whether it would admit a job's pods and what it would make of them.

This happens before the job takes chips or evicts anyone, and placement uses the reply.
"""

import asyncio
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from weakref import WeakValueDictionary

import msgspec

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.controller.cluster.nodes import Nodes
from sliceway.controller.pods.specs import PodFactory
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.render import memory_volume
from sliceway.render.admitted_pod import ATTACHED_VOLUMES, AdmittedPod

# Jobs with one template, as in a sweep, share a dry run. This is the least time between two of them.
SHARED_SECONDS = 0.1
# For each namespace, so that a webhook that hangs in one does not hold up the others.
CONCURRENCY = 8
# The longest that a new leader waits for its dry runs before it starts to decide.
TAKEOVER_SECONDS = 3
UNBOUND_RECHECK_SECONDS = 10
# Webhooks and admission policies refuse with the codes of an invalid pod, but may relent.
_BY_POLICY = re.compile(
    r"admission webhook .* denied the request|ValidatingAdmissionPolicy .* denied request"
)


@dataclass(frozen=True, slots=True)
class DryRunResult:
    """Why the job cannot have pods, if it cannot."""

    problem: str = ""
    final: bool = False  # the template itself is wrong, rather than something that may change
    unbound_claims: bool = False

    @property
    def recheck_in(self) -> float | None:
        """Seconds after which to ask again. A claim that gets bound ties the pods to its volume's nodes."""
        return UNBOUND_RECHECK_SECONDS if self.unbound_claims else None


@dataclass(frozen=True, slots=True)
class _Answer:
    result: DryRunResult
    pod: AdmittedPod | None = None
    memory_defaults: Json = field(default_factory=dict)
    over_quota: bool = False  # a ResourceQuota refused it, which is admission's last check


def _refusal(error: ApiError) -> DryRunResult:
    how = "cannot check its pods yet" if error.transient else "the API server refuses its pods"
    final = error.status in (400, 413, 422) and not _BY_POLICY.search(error.message)
    return DryRunResult(f"{how}: {error.message}"[:2000], final)


class DryRunValidator:
    """Runs all jobs' dry runs, a few at a time."""

    def __init__(self, client: Client, nodes: Nodes) -> None:
        self._client = client
        self._nodes = nodes
        # Both are keyed by a digest of all that goes into a dry run.
        self._unsent: dict[bytes, asyncio.Task[_Answer]] = {}
        self._just_sent: dict[bytes, asyncio.Task[None]] = {}
        self._turns = WeakValueDictionary[str, asyncio.Semaphore]()  # by namespace, while in use
        self._under_way = 0
        self._idle = asyncio.Event()
        self._idle.set()

    async def validate(self, factory: PodFactory, slices: int = 0) -> DryRunResult:
        """Try the job's pod with the PriorityClass that it asks for, and give the factory the admitted pod.

        `slices` is how many the job holds now. If its pod is refused, the factory keeps the last one that
        was admitted, so an edit counts only if a submission would have passed.
        """
        self._under_way += 1
        self._idle.clear()
        try:
            return await self._validate(factory, slices)
        finally:
            self._under_way -= 1
            if not self._under_way:
                self._idle.set()

    async def settled(self) -> None:
        """Wait for the dry runs that have been started, but not for a webhook that hangs."""
        await asyncio.sleep(0)  # lets the tasks that were just created reach `validate`
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), TAKEOVER_SECONDS)

    async def _validate(self, factory: PodFactory, slices: int) -> DryRunResult:
        namespace = factory.job.namespace
        priority_class = factory.priority_class
        quotas = self._nodes.quotas
        answer = await self._shared_answer(factory, priority_class)

        # 1. A new leader does not know what a running job's pods were admitted with. It looks at one of them
        #    if the dry run was refused, or if a quota would refuse the gang a move to the requested class.
        if slices and not factory.checked:
            pod = answer.pod
            if pod is None or quotas.refuses_move(
                namespace, pod.with_priority_class(None).quota_usage, pod.quota_usage, slices
            ):
                await self._use_existing_pod(factory)

        # 2. A running job's own pods may be what fills the quota. Every other check has then passed.
        if slices and answer.over_quota and factory.checked:
            pod = factory.admitted
            if priority_class != factory.admitted_class:
                pod = pod.with_priority_class(priority_class)
            try:
                pod, unbound = await self._with_volumes(namespace, pod)  # an edit may name other claims
            except ApiError as error:
                return _refusal(error)
            answer = _Answer(DryRunResult(unbound_claims=unbound), pod, factory.memory_defaults)
        pod = answer.pod
        if pod is None:
            return answer.result

        # 3. The dry run tried one pod, but a new PriorityClass brings the whole gang under its quotas.
        before = factory.admitted.quota_usage
        if slices and (why := quotas.refuses_move(namespace, before, pod.quota_usage, slices)):
            return DryRunResult(why)

        if self._nodes.anti_affinities.may_repel(namespace, factory.labels):
            pod = replace(pod, needs_scheduler=True)
        factory.use_memory_defaults(answer.memory_defaults)
        factory.accept(pod, priority_class)
        return answer.result

    async def _shared_answer(self, factory: PodFactory, priority_class: str | None) -> _Answer:
        """Joins a dry run only if it has not been sent, so that no answer is older than its job."""
        job = factory.job
        inputs = [job.namespace, job.shape.name, job.spec.agent, priority_class, job.template.memory_bytes]
        key = hashlib.sha256(msgspec.json.encode([inputs, job.spec.template])).digest()
        if key not in self._unsent:
            self._unsent[key] = asyncio.create_task(self._ask_for_all(key, factory, priority_class))
            return await asyncio.shield(self._unsent[key])
        answer = await asyncio.shield(self._unsent[key])
        # A refusal names the other job's pod.
        return await self._ask(factory, priority_class) if answer.result.problem else answer

    async def _ask_for_all(self, key: bytes, factory: PodFactory, priority_class: str | None) -> _Answer:
        if key in self._just_sent:
            await self._just_sent[key]
        del self._unsent[key]
        self._just_sent[key] = asyncio.create_task(self._forget_later(key))
        return await self._ask(factory, priority_class)

    async def _forget_later(self, key: bytes) -> None:
        await asyncio.sleep(SHARED_SECONDS)
        del self._just_sent[key]

    async def _ask(self, factory: PodFactory, priority_class: str | None) -> _Answer:
        job = factory.job
        async with self._turns.setdefault(job.namespace, asyncio.Semaphore(CONCURRENCY)):
            try:
                defaults: Json = {}
                without_memory = None
                if job.template.memory_bytes:
                    # The RAM volume comes on top of a LimitRange's defaults, so those are needed first.
                    plain = await self._dry_run(factory, priority_class, with_memory=False)
                    defaults = memory_volume.stated_memory(plain)
                    factory.use_memory_defaults(defaults)
                    without_memory = factory.read(plain)
                pod = factory.read(await self._dry_run(factory, priority_class))
                pod = replace(pod, without_memory=without_memory)
                pod, unbound = await self._with_volumes(job.namespace, pod)
            except InputError as error:
                return _Answer(
                    DryRunResult(f"spec.template: {str(error).removeprefix('spec.template: ')}", final=True)
                )
            except ApiError as error:
                over_quota = error.status == 403 and "exceeded quota" in error.message
                return _Answer(_refusal(error), over_quota=over_quota)
        if job.family.resource and pod.chips > job.shape.chips_per_host:
            why = (
                f"with what admission adds, each pod requests {pod.chips:g} of {job.family.resource}, "
                f"but a host of {job.shape.name} gives {job.shape.chips_per_host}"
            )
            return _Answer(DryRunResult(why))
        return _Answer(DryRunResult(unbound_claims=unbound), pod, defaults)

    async def _dry_run(
        self, factory: PodFactory, priority_class: str | None, with_memory: bool = True
    ) -> Json:
        """The spec of the pod that the API server would create."""
        # Strictly, because the server would otherwise drop a mistyped field without a word.
        path = f"{paths.pods(factory.job.namespace)}?dryRun=All&fieldValidation=Strict"
        pod = factory.dry_run_pod(priority_class, with_memory=with_memory)
        try:
            reply = await self._client.unfenced().create(path, pod)
        except ApiError as error:
            # A pod that is gated, by its template or by a webhook, may not name its node.
            if error.status != 422 or "schedulingGates" not in error.message:
                raise
            del pod["spec"]["nodeName"]
            reply = await self._client.unfenced().create(path, pod)
        spec: Json = reply["spec"]
        return spec

    async def _with_volumes(self, namespace: str, pod: AdmittedPod) -> tuple[AdmittedPod, bool]:
        """Adds what the pod's claims require of a node. Also returns whether any claim is unbound."""
        volumes = []
        unbound = False
        needs_scheduler = pod.needs_scheduler
        for name in dict.fromkeys(pod.claims):
            claim = await self._client.get(paths.resource("v1", "persistentvolumeclaims", namespace, name))
            if claim.get("status", {}).get("phase") != "Bound":
                unbound = True
                continue
            volume = await self._find("v1", "persistentvolumes", claim["spec"].get("volumeName"))
            if volume:
                volumes.append(volume)
            is_exclusive = "ReadWriteOncePod" in claim["spec"].get("accessModes", ())
            needs_scheduler |= is_exclusive or (
                volume is not None and await self._is_attached(volume["spec"])
            )
        return replace(pod.with_volumes(volumes), needs_scheduler=needs_scheduler or unbound), unbound

    async def _is_attached(self, volume: Json) -> bool:
        if "csi" not in volume:
            return bool(volume.keys() & ATTACHED_VOLUMES)
        driver = await self._find("storage.k8s.io/v1", "csidrivers", volume["csi"]["driver"])
        return driver is None or bool(driver["spec"].get("attachRequired", True))

    async def _find(self, api_version: str, plural: str, name: str | None) -> Json | None:
        try:
            return await self._client.get(paths.resource(api_version, plural, None, name)) if name else None
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _use_existing_pod(self, factory: PodFactory) -> None:
        """A new leader learns what was admitted from a pod that the job already has."""
        job = factory.job
        selector = f"{names.JOB_UID_LABEL}={job.uid},{names.HOST_INDEX_LABEL}"
        with suppress(ApiError, InputError):
            async with self._turns.setdefault(job.namespace, asyncio.Semaphore(CONCURRENCY)):
                found = await self._client.get(paths.pods(job.namespace), labelSelector=selector, limit=1)
                for each in found["items"]:
                    pod, _ = await self._with_volumes(
                        job.namespace, factory.read(factory.unpinned(each["spec"]))
                    )
                    factory.accept(pod, pod.priority_class)
