"""Proving a job's template with a dry run, before the job takes chips or evicts anyone."""

import asyncio
import hashlib
import re
import time
from dataclasses import dataclass

import msgspec

from sliceway.api.errors import InputError
from sliceway.controller.pods import specs
from sliceway.controller.pods.specs import PodFactory, PodParams
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client

# Jobs with one template, as in a sweep, share a verdict for this long.
SHARED_SECONDS = 2
CONCURRENCY = 8
# Webhooks and admission policies refuse with the codes of an invalid pod, but may relent.
_BY_POLICY = re.compile(
    r"admission webhook .* denied the request|ValidatingAdmissionPolicy .* denied request"
)


@dataclass(frozen=True, slots=True)
class DryRunResult:
    problem: str = ""
    final: bool = False  # the template itself is wrong, rather than something that may change
    unbound_claims: bool = False


class DryRunValidator:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._recent: dict[bytes, tuple[float, asyncio.Task[DryRunResult]]] = {}
        self._turns = asyncio.Semaphore(CONCURRENCY)

    async def vet(self, factory: PodFactory) -> DryRunResult:
        job, now = factory.job, time.monotonic()
        inputs = [job.namespace, job.shape.name, job.spec.agent, factory.priority_class, job.spec.template]
        key = hashlib.sha256(msgspec.json.encode(inputs)).digest()
        while self._recent and next(iter(self._recent.values()))[0] < now - SHARED_SECONDS:
            del self._recent[next(iter(self._recent))]
        if key in self._recent:
            verdict = await asyncio.shield(self._recent[key][1])
            if not verdict.problem:  # a refusal names the other job's pod
                return verdict
        self._recent.pop(key, None)
        self._recent[key] = (now, task := asyncio.create_task(self._vet(factory)))
        return await asyncio.shield(task)

    async def _vet(self, factory: PodFactory) -> DryRunResult:
        job, unbound = factory.job, False
        params = PodParams(specs.pod_name(job, 0, 0, ""), 0, "dry-run", 0, "0", job.shape.chips_per_host)
        async with self._turns:
            try:
                # Strictly, because the server would otherwise drop a mistyped field without a word.
                path = f"{paths.pods(job.namespace)}?dryRun=All&fieldValidation=Strict"
                await self._client.unfenced().create(path, factory.worker_pod(params), type=bytes)
                for name in job.template.claims:
                    claim = await self._client.get(
                        paths.resource("v1", "persistentvolumeclaims", job.namespace, name)
                    )
                    unbound |= claim.get("status", {}).get("phase") != "Bound"
            except InputError as error:
                return DryRunResult(f"spec.template: {error}", final=True)
            except ApiError as error:
                how = "cannot check its pods yet" if error.transient else "the API server refuses its pods"
                final = error.status in (400, 413, 422) and not _BY_POLICY.search(error.message)
                return DryRunResult(f"{how}: {error.message}"[:2000], final)
        return DryRunResult(unbound_claims=unbound)
