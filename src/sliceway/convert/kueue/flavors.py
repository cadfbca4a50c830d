"""Kueue counts each resource of each flavor. Sliceway counts the chips of each family."""

import re
from dataclasses import dataclass

from sliceway.api.errors import InputError, quoted
from sliceway.convert.geometry import NEURON_DEVICE, family_labelled
from sliceway.convert.kueue.objects import ClusterQueue, Cohort, ResourceQuota, Setup
from sliceway.topology import builtin
from sliceway.topology.catalogue import Catalogue, Family
from sliceway.topology.shape import Vendor

_MODEL_LABELS = (builtin.GKE_TPU_ACCELERATOR, builtin.GKE_GPU, builtin.NVIDIA_PRODUCT)


@dataclass(frozen=True, slots=True)
class Share:
    """One queue's terms for one family, in chips. None means no limit."""

    quota: int = 0
    borrows: int | None = None
    lends: int | None = None

    def __add__(self, other: "Share") -> "Share":
        borrows = None if self.borrows is None or other.borrows is None else self.borrows + other.borrows
        lends = None if self.lends is None and other.lends is None else self.lent + other.lent
        return Share(self.quota + other.quota, borrows, lends)

    @property
    def lent(self) -> int:
        return self.quota if self.lends is None else self.lends


class Flavors:
    """Finds the family that each flavor stands for."""

    def __init__(self, setup: Setup, catalogue: Catalogue, accelerator: str | None) -> None:
        self._setup = setup
        self._catalogue = catalogue
        self._accelerator = accelerator

    def shares(self, queue: ClusterQueue | Cohort) -> tuple[dict[str, Share], list[str]]:
        """The queue's terms by family, and notes on the rest."""
        shares: dict[str, Share] = {}
        merged: dict[str, list[str]] = {}
        uncounted: dict[str, None] = {}
        notes = []
        for flavor, resource in queue.spec.quotas():
            candidates = self._families_with(resource.name)
            if not candidates:
                uncounted[resource.name] = None
                continue
            family, note = self._family(queue, flavor, resource.name, candidates)
            notes += [note] if note else []
            if family and flavor not in merged.setdefault(family.name, []):  # Neuron has two names for a chip
                merged[family.name].append(flavor)
                share = _share(resource)
                shares[family.name] = shares[family.name] + share if family.name in shares else share
        if uncounted:
            notes.append(f"its quotas of {', '.join(uncounted)} are not carried: a Queue counts only chips")
        for name, flavors in merged.items():
            if len(flavors) > 1:
                notes.append(f"the flavors {', '.join(flavors)} now make one quota of {name}")
        return shares, notes

    def _families_with(self, resource: str) -> list[Family]:
        return [
            family
            for family in self._catalogue.families
            if family.resource == resource or (resource == NEURON_DEVICE and family.vendor is Vendor.NEURON)
        ]

    def _family(
        self, queue: ClusterQueue | Cohort, flavor: str, resource: str, candidates: list[Family]
    ) -> tuple[Family | None, str]:
        """By the flavor's node labels, else by its name, else by `--accelerator`. A guess gets a note."""
        known = self._setup.flavors.get(flavor)
        labels = known.spec.node_labels if known else {}
        if (family := family_labelled(labels, self._catalogue)) in candidates:
            return family, ""
        words = re.split(r"[^a-z0-9]+", " ".join([flavor, *labels.values()]).lower())
        named = [each for each in candidates if _is_named(each, words)]
        if len(named) == 1 and not labels.keys() & _MODEL_LABELS:
            return named[0], f"the flavor {flavor} is taken for {named[0].name}, going by its name"
        for key in (*_MODEL_LABELS, builtin.INSTANCE_TYPE):
            if key in labels:
                return None, (
                    f"its quota of the flavor {flavor} is not carried: no accelerator that Sliceway knows "
                    f"has {resource} and {key}={quoted(labels[key])}"
                )
        if self._accelerator:
            family = self._catalogue.family(self._accelerator.partition("-")[0])
            if family in candidates:
                return family, f"the flavor {flavor} is taken for {family.name}, going by --accelerator"
        remedy = (
            "give its ResourceFlavor a node label that does"
            if known
            else "add its ResourceFlavor to the file"
        )
        raise InputError(
            f"{self._setup.source}: {queue.title}: nothing says which model of {resource} the flavor "
            f"{quoted(flavor)} is; {remedy}, or pass --accelerator with one of "
            f"{', '.join(each.name for each in candidates)}"
        )


def _is_named(family: Family, words: list[str]) -> bool:
    spellings = {family.name, *family.aliases}
    return any(word in spellings or word.removeprefix("tpu") in spellings for word in words)


def _share(resource: ResourceQuota) -> Share:
    borrows, lends = resource.borrowing_limit, resource.lending_limit
    return Share(
        int(resource.nominal_quota),
        None if borrows is None else int(borrows),
        None if lends is None else int(lends),
    )
