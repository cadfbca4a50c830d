"""The policies that can be simulated: Sliceway, and two models of Kueue with JobSet.

The models run on the same core with other strategies. Where a detail was in doubt they get the
benefit: they learn of faults and hangs as soon as Sliceway does, and lose no time between controllers.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from sliceway.scheduler import (
    Candidate,
    FitIndex,
    GroupKey,
    JobSpec,
    Policy,
    RecoveryStrategy,
    Search,
    Settings,
    Site,
    sites,
)


def best_fit(fits: FitIndex, count: int, group: GroupKey | None, near: Collection[str]) -> list[Site]:
    """Kueue's topology-aware BestFit, with the block as the preferred level."""
    fitting = (key for key, each in fits.groups.items() if each.available >= count)
    blocks = fits.groups[group or min(fitting, key=lambda key: (fits.groups[key].available, key))].blocks
    chosen = fill({name: (block.available, 0) for name, block in blocks.items()}, count)
    domains = {
        name: (fits.by_domain[name].available, free_chips)
        for block in chosen
        for _, free_chips, name in blocks[block].ranked
    }
    return sites(fits, fill(domains, count))


def fill(places: Mapping[str, tuple[int, int]], count: int) -> dict[str, int]:
    """Take the roomiest places whole, until one could hold the rest; then the tightest that can.

    Each place has its room in slices, and its free chips to break ties.
    """
    order = sorted(places, key=lambda name: (-places[name][0], places[name][1], name))
    taken = {}
    for index, name in enumerate(order):
        room = places[name][0]
        if room >= count:
            taken[
                min((each for each in order[index:] if places[each][0] >= count), key=places.__getitem__)
            ] = count
            break
        taken[name] = room
        count -= room
    return taken


def by_priority_then_recency(search: Search) -> list[Candidate] | None:
    """Kueue's order, which ignores where a victim is and what it would lose; then spare any not needed."""

    def order(candidate: Candidate) -> tuple[bool, int, float, int]:
        admitted = math.inf if candidate.held_since is None else candidate.held_since
        return candidate.queue == search.queue, candidate.priority, -admitted, -candidate.arrival

    if not search.add_until_satisfied(sorted(search.candidates, key=order)):
        return None
    return search.reprieve(reversed(search.chosen))


KUEUE = Policy(
    place=best_fit,
    choose_victims=by_priority_then_recency,
    reserves=False,
    # Kueue evicts and readmits a job whose slice it cannot mend. Replacing the slice is no slower.
    recovery_order=(
        RecoveryStrategy.RECREATE_PODS,
        RecoveryStrategy.SWAP_HOSTS,
        RecoveryStrategy.TAKE_FREE,
        RecoveryStrategy.EVICT_OTHERS,
    ),
)


@dataclass(frozen=True, slots=True)
class PolicyProfile:
    """A policy, and which of a job's features the system that it models has."""

    policy: Policy
    is_sliceway: bool = False
    restarts_in_place: bool = True
    caches_compiles: bool = False  # whether only a job's first attempt compiles
    # Whether in-memory checkpoints lie on the nodes and outlive pods, as with GKE's multi-tier checkpointing.
    keeps_memory_on_nodes: bool = False

    def adapt(self, spec: JobSpec) -> JobSpec:
        """The job without the features that this system lacks."""
        if self.is_sliceway:
            return spec
        if spec.memory and not self.keeps_memory_on_nodes:
            # The job's interval for storage counts on memory, and nobody would keep it without.
            spec = replace(spec, memory=None, checkpoints=True, checkpoint_interval="auto")
        return replace(
            spec,
            min_slices=None,
            spare_slices=0,
            precompiles=False,
            caches_compiles=False,
            standby=False,
            restarts_in_place=self.restarts_in_place and spec.restarts_in_place,
        )

    def configure(self, settings: Settings) -> Settings:
        """Only Sliceway quarantines hosts."""
        return settings if self.is_sliceway else replace(settings, strikes=math.inf)

    def policy_with(self, defragment: bool, half_life: float | None) -> Policy:
        """Kueue can also order queues by past use. Only Sliceway moves running jobs."""
        return replace(
            self.policy, defragment=defragment and self.is_sliceway, fair_share_half_life=half_life
        )

    def saves_on_request(self, spec: JobSpec) -> bool:
        """Whether the job saves before a planned stop. Only Sliceway's agent can ask it to."""
        return self.is_sliceway and spec.checkpoints and spec.restarts_in_place


PROFILES = {
    "sliceway": PolicyProfile(Policy(), is_sliceway=True),
    "baseline": PolicyProfile(KUEUE, restarts_in_place=False),
    "baseline-tuned": PolicyProfile(KUEUE, caches_compiles=True, keeps_memory_on_nodes=True),
}
