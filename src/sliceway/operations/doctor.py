"""Checks that Sliceway is installed and has a leader, and reports how it reads the nodes."""

import asyncio
import re
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from importlib.metadata import version

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.controller.main import LEASE
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.kube.objects import PartialObject, Pod
from sliceway.operations import configuration, forewarnings, shipped
from sliceway.operations.survey import Survey, survey
from sliceway.topology.catalogue import BUILTIN, Catalogue
from sliceway.topology.host import QUARANTINED, Health, Host
from sliceway.topology.shape import Carve

# The CRDs' validation rules and the flow-control API need this. Only a later one has been tested.
OLDEST_KUBERNETES = (1, 30)
STATES = (*(health.value for health in Health), QUARANTINED)


class Result(StrEnum):
    """The outcome of one check."""

    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"  # jobs will not run until it is fixed


Finding = tuple[Result, str]


@dataclass(frozen=True, slots=True)
class Check:
    """One row of the report."""

    name: str
    result: Result
    message: str


@dataclass(frozen=True, slots=True)
class FamilyCount:
    """How much of one accelerator family the cluster has."""

    family: str
    domains: int
    chips: int
    hosts: dict[str, int]  # by state


@dataclass(frozen=True, slots=True)
class Note:
    """A node or a domain, and what is wrong with it."""

    name: str
    reason: str


@dataclass(frozen=True, slots=True)
class UnusableHost:
    """A host that takes no new slices."""

    name: str
    domain: str
    health: str
    reason: str


@dataclass(frozen=True, slots=True)
class Report:
    """All that `sliceway doctor` prints."""

    checks: list[Check]
    fleet: list[FamilyCount]
    unusable_hosts: list[UnusableHost]
    incomplete_domains: list[Note]
    unknown_nodes: list[Note]

    @property
    def ok(self) -> bool:
        return all(check.result is not Result.PROBLEM for check in self.checks)


class _Pods(PartialObject, frozen=True):
    items: list[Pod]


async def examine(client: Client) -> Report:
    """Runs every check. Raises only if the API server cannot be reached, or does not know the user."""
    kubernetes = Check("kubernetes", *_kubernetes(await client.get("/version"), client.server))
    objects = shipped.objects()
    catalogue = BUILTIN
    found = Survey({}, {}, {})
    loaded = None

    async def config() -> Finding:
        nonlocal catalogue, loaded
        try:
            loaded = await configuration.in_cluster(client)
        except InputError as error:
            return Result.PROBLEM, f"{error}; the nodes below are read without it"
        if loaded is None:
            return Result.WARNING, "the cluster holds none, so only built-in accelerators are known here"
        catalogue = loaded.catalogue()
        added = ", ".join(family.name for family in loaded.accelerators)
        return Result.OK, f"ConfigMap {names.SYSTEM_NAMESPACE}/{names.CONTROLLER}" + (
            added and f" adds {added}"
        )

    async def nodes() -> Finding:
        nonlocal found
        found = await survey(client, catalogue)
        result = Result.OK if found.hosts and not found.not_understood else Result.WARNING
        return result, f"{len(found.hosts)} of {len(found.nodes)} understood"

    checks = [
        Check("sliceway", Result.OK, f"this command is version {version('sliceway')}"),
        kubernetes,
        await _check("crds", _crds(client, shipped.of_kind(objects, "CustomResourceDefinition"))),
        await _check("config", config()),
        *[
            await _check(shipped.main_container(each)["name"], _deployment(client, each))
            for each in shipped.of_kind(objects, "Deployment")
        ],
        await _check("leader", _leader(client)),
        await _check("nodes", nodes()),
    ]
    checks += _warnings("domains", forewarnings.without_domain(found, catalogue))
    checks += await _ask("chips", forewarnings.without_chips(client, found, catalogue))
    checks += _warnings("end times", forewarnings.unreadable_ends(found))
    checks += await _ask("webhooks", forewarnings.gating_webhooks(client))
    if loaded is not None:
        checks += await _ask("capacity", forewarnings.unasked_autoscalers(client, loaded))
    hosts = list(found.hosts.values())
    now = time.time()
    return Report(
        checks,
        _count(hosts, now),
        [
            UnusableHost(host.name, host.domain.name, trouble.health, trouble.reason)
            for host in hosts
            if (trouble := host.trouble(now))
        ],
        list(_incomplete(hosts, catalogue)),
        [Note(*each) for each in found.not_understood.items()],
    )


async def _check(name: str, finding: Awaitable[Finding]) -> Check:
    try:
        return Check(name, *await finding)
    except ApiError as error:
        return _not_checked(name, error)


async def _ask(name: str, warnings: Awaitable[list[str]]) -> list[Check]:
    try:
        return _warnings(name, await warnings)
    except ApiError as error:
        return [_not_checked(name, error)]


def _warnings(name: str, messages: list[str]) -> list[Check]:
    return [Check(name, Result.WARNING, message) for message in messages]


def _not_checked(name: str, error: ApiError) -> Check:
    if error.status == 401 or error.reason == "Unreachable":
        raise error
    return Check(name, Result.WARNING, f"not checked: {error.message}")


def _kubernetes(info: Json, server: str) -> Finding:
    found = str(info.get("gitVersion", "an unknown version"))
    numbers = re.match(r"v(\d+)\.(\d+)", found)
    if numbers and (int(numbers[1]), int(numbers[2])) < OLDEST_KUBERNETES:
        return Result.PROBLEM, "{} at {}; Sliceway needs {}.{} or later".format(
            found, server, *OLDEST_KUBERNETES
        )
    return Result.OK, f"{found} at {server}"


async def _crds(client: Client, crds: list[Json]) -> Finding:
    different = []
    for crd in crds:
        name = crd["metadata"]["name"]
        present = await shipped.installed(client, crd)
        if present is None:
            return Result.PROBLEM, f"{name} is missing; run `sliceway install`"
        if not shipped.is_established(present):
            return Result.PROBLEM, f"{name} is not established; see `kubectl describe crd {name}`"
        if _schemas(present) != _schemas(crd):
            different.append(name)
    if different:
        return Result.WARNING, f"another version of Sliceway wrote {' and '.join(different)}"
    return Result.OK, "established, and the same as this version's"


def _schemas(crd: Json) -> list[Json]:
    return [each["schema"] for each in crd["spec"]["versions"]]


async def _deployment(client: Client, wanted: Json) -> Finding:
    """At worst a warning: a controller can run elsewhere, and the lease says whether one does."""
    deployment = await shipped.installed(client, wanted)
    if deployment is None:
        return Result.WARNING, f"there is no {shipped.title(wanted)} in {names.SYSTEM_NAMESPACE}"
    replicas = deployment["spec"]["replicas"]
    status = deployment.get("status", {})
    ready = status.get("readyReplicas", 0)
    summary = f"{ready} of {replicas} ready, image {shipped.main_container(deployment)['image']}"
    if ready == replicas == status.get("replicas", 0):
        return Result.OK, summary
    selector = ",".join(map("=".join, deployment["spec"]["selector"].get("matchLabels", {}).items()))
    pods = await client.get(paths.pods(names.SYSTEM_NAMESPACE), _Pods, labelSelector=selector)
    conditions = status.get("conditions", ())
    refusals = (each.get("message", "") for each in conditions if each["type"] == "ReplicaFailure")
    causes = [*refusals, *(cause for pod in pods.items for cause in _pending_reasons(pod))]
    return Result.WARNING, "; ".join([summary, *causes[:1]])


def _pending_reasons(pod: Pod) -> Iterator[str]:
    for container in pod.status.container_statuses:
        if waiting := container.state.waiting:
            yield f"{pod.metadata.name}: {waiting.reason} {waiting.message}".strip()
    for condition in pod.status.conditions:
        if condition.type == "PodScheduled" and condition.status == "False":
            yield f"{pod.metadata.name}: {condition.message}"


async def _leader(client: Client) -> Finding:
    """Waits to see a renewal, because this machine's clock may differ from the leader's."""
    path = paths.leases(names.SYSTEM_NAMESPACE, LEASE)
    nobody = "no controller leads, so no job starts or recovers"
    try:
        first = (await client.get(path)).get("spec", {})
    except ApiError as error:
        if error.status != 404:
            raise
        return Result.PROBLEM, nobody
    deadline = time.monotonic() + min(first.get("leaseDurationSeconds", 0), 60)
    while time.monotonic() < deadline:
        await asyncio.sleep(0.2)
        lease = (await client.get(path)).get("spec", {})
        if lease.get("holderIdentity") and lease.get("renewTime") != first.get("renewTime"):
            return Result.OK, f"{lease['holderIdentity']}, in epoch {lease.get('leaseTransitions', 0)}"
    return Result.PROBLEM, f"{nobody}; the lease was last renewed at {first.get('renewTime', 'no time')}"


def _count(hosts: list[Host], now: float) -> list[FamilyCount]:
    families = defaultdict(list)
    for host in hosts:
        families[host.domain.family].append(host)
    counts = []
    for family, members in sorted(families.items()):
        states = Counter(each.health if (each := host.trouble(now)) else Health.HEALTHY for host in members)
        counts.append(
            FamilyCount(
                family,
                domains=len({host.domain.name for host in members}),
                chips=sum(host.domain.chips_per_host for host in members),
                hosts={state: states[state] for state in STATES},
            )
        )
    return counts


def _incomplete(hosts: list[Host], catalogue: Catalogue) -> Iterator[Note]:
    """Domains that are used whole and lack a host: every node is healthy, yet no job can run there."""
    domains = {host.domain.name: host.domain for host in hosts}
    for name, present in Counter(host.domain.name for host in hosts).items():
        if (domain := domains[name]).carve is Carve.WHOLE:
            shape = catalogue.family(domain.family).shapes_by_suffix.get(domain.topology)
            if shape and present < (needed := shape.chips // domain.chips_per_host):
                yield Note(domain.name, f"has {present} of the {needed} hosts of a {shape.name}")
