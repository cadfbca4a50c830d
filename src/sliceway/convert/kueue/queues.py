"""ClusterQueues and Cohorts become a tree of Queues.

Three differences are bridged here. A Cohort's quota is in addition to its members', where a parent Queue's
includes its children's. Kueue borrows only within a tree, so the top of each gets a limit. And a
ClusterQueue cannot use a flavor that it does not list, where a Queue may borrow any family.
"""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from sliceway.api import names
from sliceway.api.errors import InputError
from sliceway.api.queue import QueueSpec
from sliceway.api.validation import validate
from sliceway.convert.draft import Json, carried
from sliceway.convert.kueue import namespaces
from sliceway.convert.kueue.flavors import Flavors, Share
from sliceway.convert.kueue.objects import ClusterQueue, Cohort, Named, Setup
from sliceway.inputs.document import Document
from sliceway.topology.catalogue import Catalogue

_MOST_CHIPS = 10**9  # a Queue's bound. Larger figures in Kueue stand for "no limit"
_HIGHEST_PRIORITY = 10**9  # Kubernetes keeps higher values for itself


def convert(
    setup: Setup, others: Sequence[Document], catalogue: Catalogue, accelerator: str | None
) -> tuple[list[Json], list[str]]:
    """The objects that replace Kueue's, parents first, and notes. `others` are the file's other objects."""
    if not (setup.cluster_queues or setup.cohorts):
        return [], []
    tree = _Tree(setup, Flavors(setup, catalogue, accelerator), others)
    objects = [tree.queue(each) for each in tree.parents_first]
    notes = [f"{title}: {note}" for title, remarks in tree.notes.items() for note in remarks]
    notes.append(
        f"Queues: they limit {', '.join(tree.families) or 'nothing'}; they may borrow any other family, "
        "unless you give it a limit"
    )
    classes = list(_priority_classes(setup, others, notes))
    return [*classes, *objects], [*notes, *_left_out(setup)]


class _Tree:
    """A file's ClusterQueues, and the Cohorts above them, whether those are written or only named."""

    def __init__(self, setup: Setup, flavors: Flavors, others: Sequence[Document]) -> None:
        self._setup = setup
        self._labels = namespaces.labels_by_namespace(others)
        self._cohorts = self._ordered_cohorts()
        self.parents_first: list[Cohort | ClusterQueue] = [
            *self._cohorts.values(),
            *setup.cluster_queues.values(),
        ]
        # All by title.
        self.notes: dict[str, list[str]] = {}
        self._shares: dict[str, dict[str, Share]] = {}
        for each in self.parents_first:
            self._shares[each.title], self.notes[each.title] = flavors.shares(each)
        self._totals = {
            title: {family: share.quota for family, share in shares.items()}
            for title, shares in self._shares.items()
        }
        self._members: dict[str, list[str]] = {name: [] for name in self._cohorts}
        for each in reversed(self.parents_first):
            if each.parent:
                self._members[each.parent].insert(0, each.name)
                above = self._totals[self._cohorts[each.parent].title]
                for family, chips in self._totals[each.title].items():
                    above[family] = above.get(family, 0) + chips
        self.families = sorted({family for totals in self._totals.values() for family in totals})

    def queue(self, source: Cohort | ClusterQueue) -> Json:
        notes = self.notes[source.title]
        spec = self._terms(source)
        metadata = carried(source.metadata)
        metadata.pop("namespace", None)
        if source.parent:
            spec["parent"] = self._name_of_cohort(source.parent)
        if (weight := source.spec.fair_sharing.weight) != 1:
            spec["weight"] = int(weight) if weight.is_integer() else weight
        if isinstance(source, Cohort):
            metadata["name"] = self._name_of_cohort(source.name)
            spec["namespaces"] = []  # a Cohort takes no jobs of its own
            notes += self._cohort_notes(source)
        else:
            admitted, note = namespaces.admitted(source, self._setup, self._labels)
            spec |= {} if admitted is None else {"namespaces": admitted}
            notes += filter(None, [note, *_policy_notes(source)])
        notes += [f"spec.{key} is not carried" for key in source.spec.unread()]
        try:
            validate(QueueSpec, spec, "spec")
        except InputError as error:
            raise InputError(
                f"{self._setup.source}: {source.title} would not be a valid Queue: {error}"
            ) from None
        return {"apiVersion": names.API_VERSION, "kind": names.QUEUE_KIND, "metadata": metadata, "spec": spec}

    def _terms(self, source: Cohort | ClusterQueue) -> Json:
        shares, quota = self._shares[source.title], self._totals[source.title]
        limit = {}
        lending = {}
        for family in self.families:
            share = shares.get(family, Share())
            if not source.parent or (isinstance(source, ClusterQueue) and family not in shares):
                limit[family] = quota.get(family, 0)
            elif share.borrows is not None:
                limit[family] = quota[family] + share.borrows
            if share.lends is not None:
                lending[family] = share.lends
        terms = {"quota": quota, "limit": limit, "lendingLimit": lending}
        return {
            key: {family: min(chips[family], _MOST_CHIPS) for family in sorted(chips)}
            for key, chips in terms.items()
            if chips
        }

    def _ordered_cohorts(self) -> dict[str, Cohort]:
        setup = self._setup
        order = TopologicalSorter[str]()
        for queue in setup.cluster_queues.values():
            if queue.parent:
                order.add(queue.parent)
        for cohort in setup.cohorts.values():
            order.add(cohort.name, *filter(None, [cohort.parent]))
        try:
            return {
                name: setup.cohorts.get(name) or Cohort(kind="Cohort", metadata=Named(name=name))
                for name in order.static_order()
            }
        except CycleError as error:
            raise InputError(
                f"{setup.source}: its Cohorts form a cycle: {' -> '.join(error.args[1])}"
            ) from None

    def _name_of_cohort(self, name: str) -> str:
        """Queues share one set of names. A Cohort called `default` would close the default queue."""
        renamed = name
        while (
            renamed in self._setup.cluster_queues
            or renamed == names.DEFAULT_QUEUE
            or (renamed != name and renamed in self._cohorts)
        ):
            renamed += "-cohort"
        return renamed

    def _cohort_notes(self, cohort: Cohort) -> Iterator[str]:
        if (name := self._name_of_cohort(cohort.name)) != cohort.name:
            yield f"it becomes the Queue {name}, since its own name is taken"
        members = self._members[cohort.name]
        listed = ", ".join(members[:5]) + (f" and {len(members) - 5} more" if len(members) > 5 else "")
        yield f"its quota counts its members in this file ({listed or 'none'}); convert all of them together"


def _policy_notes(queue: ClusterQueue) -> Iterator[str]:
    spec = queue.spec
    preemption = spec.preemption
    if preemption.within_cluster_queue != "LowerPriority":
        yield (
            f"withinClusterQueue: {preemption.within_cluster_queue} is not carried: a job evicts lower "
            "priorities, unless its PriorityClass has preemptionPolicy: Never"
        )
    if queue.parent and preemption.reclaim_within_cohort != "Any":
        policy = preemption.reclaim_within_cohort
        yield f"reclaimWithinCohort: {policy} is not carried: lent quota is always reclaimed"
    if preemption.borrow_within_cohort.get("policy", "Never") != "Never":
        yield "borrowWithinCohort is not carried: borrowers share by weight, not by priority"
    if spec.queueing_strategy == "StrictFIFO":
        yield "StrictFIFO is not carried: later jobs may pass a blocked one, if they do not delay it"
    if spec.stop_policy != "None":
        yield f"stopPolicy: {spec.stop_policy} is not carried: the Queue admits jobs"
    if any(len(group.flavors) > 1 for group in spec.resource_groups):
        yield "the order of its flavors is not carried: each job names one accelerator"


def _priority_classes(setup: Setup, others: Sequence[Document], notes: list[str]) -> Iterator[Json]:
    existing = [each.data.get("metadata") for each in others if each.data["kind"] == "PriorityClass"]
    for each in setup.priorities.values():
        if any(isinstance(metadata, dict) and metadata.get("name") == each.name for metadata in existing):
            notes.append(f"{each.title}: left out, since the file has a PriorityClass of that name")
            continue
        value = min(each.value, _HIGHEST_PRIORITY)
        notes.append(
            f"{each.title}: it is now a PriorityClass of value {value}, which its jobs' pods get too"
        )
        described = {"description": each.description} if each.description else {}
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        yield {**kind, "metadata": carried(each.metadata), "value": value, **described}


def _left_out(setup: Setup) -> Iterator[str]:
    for local in setup.local_queues:
        lost = [*local.spec.unread(), *(["stopPolicy"] if local.spec.stop_policy != "None" else [])]
        yield (
            f"{local.title}: left out; its jobs must name the Queue {local.spec.cluster_queue}"
            + (f", and its {' and '.join(lost)} is not carried" if lost else "")
        )
    for flavor in setup.flavors.values():
        has_effect = flavor.spec.node_labels or flavor.spec.tolerations
        yield f"{flavor.title}: left out" + (
            "; jobs that are converted without it need its node labels and tolerations" if has_effect else ""
        )
    for other in setup.others:
        yield f"{other.title}: left out, since only Kueue reads it"
