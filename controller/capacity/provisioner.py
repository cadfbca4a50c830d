"""Keeps the pods and ProvisioningRequests of `objects.py` equal to what the core wants.

It works from state: whatever has the placeholder label and is wanted by no job is deleted, whoever made it.
So neither a lost reply nor a change of leader leaves anything behind.
"""

from collections.abc import Coroutine, Iterable, Iterator, Mapping
from enum import Enum
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from sliceway.api import names
from sliceway.controller.capacity import answers, objects
from sliceway.controller.capacity.answers import Observed, PodEvent
from sliceway.controller.config import Config
from sliceway.controller.driver import Driver
from sliceway.controller.runtime.work_queue import FairWorkQueue
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client, Json
from sliceway.kube.errors import ignore_gone
from sliceway.kube.watch import Watch
from sliceway.scheduler import (
    Answer,
    CapacitySource,
    JobView,
    Method,
    NodeRequest,
    Record,
    SlicePhase,
    events,
)
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.host import Host
from sliceway.topology.labels import selectors

MOST_MARKERS = 256  # of one job


class Kind(Enum):
    POD = ("v1", "pods")
    TEMPLATE = ("v1", "podtemplates")
    REQUEST = (objects.REQUEST_API, "provisioningrequests")


Key = tuple[Kind, str]


class _Wanted(NamedTuple):
    job: str
    request: int | None  # None for a holder pod
    body: Json


class Provisioner:
    """`follow` says what a job wants. The watches say what exists, and each difference becomes a write."""

    def __init__(
        self,
        config: Config,
        catalogue: Catalogue,
        client: Client,
        driver: Driver,
        writer: FairWorkQueue,
        hosts: Mapping[str, Host],
    ) -> None:
        self._config = config
        self._catalogue = catalogue
        self._client = client
        self._driver = driver
        self._writer = writer
        self._hosts = hosts
        self._entries = {entry.key: entry for entry in config.capacity}
        self._sources = config.capacity_sources()
        self._methods = {entry.method for entry in config.capacity}
        self._wanted: dict[Key, _Wanted] = {}
        self._by_job: dict[str, dict[int | str, list[Key]]] = {}  # and by request id or held host
        self._observed: dict[Key, Observed] = {}
        self._asking_jobs: set[str] = set()  # those that have open requests
        # By job: holders and markers that have yet to be tried. An autoscaler that saw a request before
        # them would answer it with their nodes.
        self._untried: dict[str, dict[Key, Json]] = {}

    def take_over(self, records: Iterable[Record], jobs: Iterable[JobView]) -> None:
        """Records may name a method that the configuration no longer has, whose objects must go too.

        A job that was already asking keeps its markers and gets no more, since its own nodes may be coming.
        """
        for record in records:
            if record.nodes:
                asked = {each.method for each in record.nodes.requests}
                self._methods |= {method for method in Method if method in asked}
        for job in jobs:
            if job.nodes.requests:
                self._asking_jobs.add(job.id)
            self.follow(job)

    def watches(self) -> Iterator[Coroutine[None, None, None]]:
        """Run these after `take_over`. Pods are watched even without `capacity`, which may just have gone."""
        namespace = self._config.namespace
        kinds = [Kind.POD]
        if Method.PROVISIONING_REQUEST in self._methods:
            kinds += [Kind.TEMPLATE, Kind.REQUEST]
        for kind in kinds:
            changed, removed = partial(self._changed, kind), partial(self._removed, kind)
            path = paths.resource(*kind.value, namespace)
            yield Watch(
                self._client, path, Observed, changed, removed, labelSelector=names.PLACEHOLDER_LABEL
            ).run()
        if Method.PENDING_PODS in self._methods:
            path = paths.events(namespace)
            about_pods = "involvedObject.kind=Pod"
            yield Watch(self._client, path, PodEvent, self._heard, id, fieldSelector=about_pods).run()

    def follow(self, job: JobView) -> None:
        """Call this once the job's record is stored."""
        before = self._by_job.pop(job.id, {})
        if not before and not job.nodes.requests:
            return
        hosts = {} if job.deleted else _hosts_to_hold(job, before)
        requests = {} if job.deleted else {each.id: each for each in job.nodes.requests}
        # Deletions go first. A placeholder that outlived the holders of its own nodes would get more.
        for unwanted in [each for each in before if each not in hosts and each not in requests]:
            for key in before[unwanted]:
                del self._wanted[key]
                self._submit(job.id, key)
        if not requests:
            self._stop_asking(job.id)
        elif job.id not in self._asking_jobs:
            self._asking_jobs.add(job.id)
            self._mark_idle_hosts(job)
        now: dict[int | str, list[Key]] = {}
        for host in hosts:
            now[host] = before.get(host) or self._hold(job, host)
        for number, request in requests.items():
            now[number] = before.get(number) or self._want(job, number, self._asking(job, request))
        if now:
            self._by_job[job.id] = now

    def _hold(self, job: JobView, host: str) -> list[Key]:
        holder = objects.holder(job, host, self._config.agent)
        self._untried.setdefault(job.id, {})[Kind.POD, holder["metadata"]["name"]] = holder
        return self._want(job, None, [(Kind.POD, holder)])

    def _mark_idle_hosts(self, job: JobView) -> None:
        """The core asks only when these hosts do not help: they are in broken pools, say, or quarantined."""
        wanted = [self._selector(each) for each in self._sources if each.shape.family == job.family]
        idle = self._driver.core.idle_hosts(job.spec.shape)
        tempting = (host for host in idle if any(each.items() <= host.labels.items() for each in wanted))
        for host in islice(tempting, MOST_MARKERS):
            marker = objects.marker(job, host.name, self._config.agent)
            key = (Kind.POD, marker["metadata"]["name"])
            self._untried.setdefault(job.id, {})[key] = marker
            self._submit(job.id, key)

    def _stop_asking(self, job: str) -> None:
        if job in self._asking_jobs:
            self._asking_jobs.remove(job)
            self._untried.pop(job, None)
            for key, thing in self._observed.items():
                if thing.metadata.labels.get(objects.REPELS_LABEL) == job:
                    self._submit(job, key)

    def _selector(self, source: CapacitySource) -> dict[str, str]:
        return selectors(source.shape, self._catalogue) | dict(source.labels)

    def _asking(self, job: JobView, request: NodeRequest) -> list[tuple[Kind, Json]]:
        entry = self._entries[request.source.key]
        selector = self._selector(request.source)
        if near := self._hosts.get(request.near):
            keys = {**self._catalogue.levels, "domain": (near.domain_label,)}.get(job.spec.within or "", ())
            selector |= next(({key: near.labels[key]} for key in keys if near.labels.get(key)), {})
        spec = objects.host_spec(job, self._catalogue.family(job.family), selector, self._config.agent)
        name = objects.request_name(job, request.id)
        if entry.method is Method.PROVISIONING_REQUEST:
            return [
                (Kind.TEMPLATE, objects.pod_template(job, name, spec)),
                (Kind.REQUEST, objects.provisioning_request(job, name, entry)),
            ]
        return [
            (Kind.POD, objects.placeholder(job, f"{name}-{n}", spec)) for n in range(job.spec.shape.hosts)
        ]

    def _want(self, job: JobView, request: int | None, bodies: list[tuple[Kind, Json]]) -> list[Key]:
        keys = []
        for kind, body in bodies:
            keys.append(key := (kind, body["metadata"]["name"]))
            self._wanted[key] = _Wanted(job.id, request, body)
            self._submit(job.id, key)
        return keys

    def _changed(self, kind: Kind, thing: Observed) -> None:
        name = thing.metadata.name
        self._observed[kind, name] = thing
        owner = thing.metadata.labels.get(names.PLACEHOLDER_LABEL, "")
        self._submit(owner, (kind, name))
        if kind is Kind.TEMPLATE:
            self._submit(owner, (Kind.REQUEST, name))
        elif kind is Kind.REQUEST and (answer := answers.of_request(thing)):
            self._tell((kind, name), *answer)

    def _removed(self, kind: Kind, thing: Observed) -> None:
        key = (kind, thing.metadata.name)
        self._observed.pop(key, None)
        if wanted := self._wanted.get(key):
            self._submit(wanted.job, key)

    def _heard(self, event: PodEvent) -> None:
        if answer := answers.of_event(event):
            self._tell((Kind.POD, event.involved_object.name), *answer)

    def _tell(self, key: Key, answer: Answer, reason: str) -> None:
        if (wanted := self._wanted.get(key)) and wanted.request is not None:
            self._driver.tell(events.ProviderAnswered(wanted.job, wanted.request, answer, reason))

    def _submit(self, owner: str, key: Key) -> None:
        self._writer.submit(owner, partial(self._reconcile, owner, key))

    async def _reconcile(self, owner: str, key: Key) -> None:
        if body := self._untried.get(owner, {}).get(key):
            try:
                await self._create(key, body)
            except ApiError as error:
                if not error.transient:
                    self._note_tried(owner, key)
                raise
            self._note_tried(owner, key)
            return
        kind, name = key
        wanted = self._wanted.get(key)
        observed = self._observed.get(key)
        namespace = self._config.namespace
        if observed is None:
            # An autoscaler may fail a request whose template it cannot find.
            lacks_template = kind is Kind.REQUEST and (Kind.TEMPLATE, name) not in self._observed
            if wanted and not lacks_template and (wanted.request is None or owner not in self._untried):
                await self._create(key, wanted.body)
        elif wanted is None:
            is_live_marker = observed.metadata.labels.get(objects.REPELS_LABEL) in self._asking_jobs
            if not is_live_marker and not observed.metadata.deletion_timestamp:
                path = paths.resource(*kind.value, namespace, name)
                await ignore_gone(self._client.delete(path, observed.metadata.uid))
        elif kind is Kind.POD and wanted.request is not None and not observed.status.conditions:
            patch = {"status": {"conditions": [objects.UNSCHEDULABLE]}}
            path = paths.pods(namespace, name, "status")
            await ignore_gone(self._client.patch(path, patch, "strategic", type=bytes))

    def _note_tried(self, job: str, key: Key) -> None:
        untried = self._untried.get(job, {})
        if untried.pop(key, None) and not untried:
            del self._untried[job]
            for waiting in chain.from_iterable(self._by_job.get(job, {}).values()):
                if self._wanted[waiting].request is not None:
                    self._submit(job, waiting)

    async def _create(self, key: Key, body: Json) -> None:
        kind, _ = key
        try:
            await self._client.create(paths.resource(*kind.value, self._config.namespace), body, type=bytes)
        except ApiError as error:
            if error.status == 409:
                return
            # An API server that has just started may refuse everyone for a moment, so this is not final.
            if not error.transient:
                no_api = kind is Kind.REQUEST and error.status == 404
                why = "the cluster has no ProvisioningRequest API" if no_api else error.message
                self._tell(key, Answer.DECLINED, f"cannot create {kind.value[1]}: {why}")
            raise


def _hosts_to_hold(job: JobView, before: Mapping[int | str, object]) -> dict[str, None]:
    """A host that was held stays so until the job's own pod runs on it."""
    starting = (each for each in job.slices if each.phase is not SlicePhase.READY)
    kept = {host: None for each in starting for host in each.hosts if host in before}
    return kept | {host: None for each in job.nodes.held for host in each.hosts}
