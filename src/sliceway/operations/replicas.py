"""A cluster's serving replicas as the core's events, so that a forecast counts their chips."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from sliceway.api.errors import InputError
from sliceway.controller.serving import needs
from sliceway.kube.decoding import decode
from sliceway.scheduler import Reason
from sliceway.scheduler import events as ev
from sliceway.topology.catalogue import Catalogue
from sliceway.view.cluster import ClusterView
from sliceway.view.serving import ReplicaView

# A job's id is its namespace/name, which a replica may have too.
_PREFIX = "replica "
# Free chips would not get such a pod bound.
_NOT_IN_LINE = (Reason.HELD, Reason.INVALID, "SchedulingGated")


def events(view: ClusterView) -> Iterator[ev.ReplicaChanged]:
    """The replicas that hold chips, and then those that wait. Terminating ones are taken to have gone."""
    staying = [each for service in view.services for each in service.replicas if each.state != "Terminating"]
    for replica in sorted(staying, key=lambda each: each.state == "Waiting"):
        if replica.first.placement or replica.first.reason not in _NOT_IN_LINE:
            with suppress(InputError, msgspec.DecodeError):  # the controller does not place it either
                yield _event(replica, view.catalogue)


def title(workload: str) -> str:
    """The namespace/name of the job or replica that has this id."""
    return workload.removeprefix(_PREFIX)


def _event(replica: ReplicaView, catalogue: Catalogue) -> ev.ReplicaChanged:
    first = replica.first
    pod = first.source
    spec = decode(pod.spec, needs.Spec)
    if first.placement:
        shape = catalogue.shape(first.accelerator)
        constraints = needs.bound_constraints(pod, catalogue.family(shape.family).resource)
    else:
        wanted = needs.read_needs(pod, spec, catalogue)
        shape, constraints = wanted.shape, wanted.constraints
    created = pod.metadata.creation_timestamp
    return ev.ReplicaChanged(
        _PREFIX + replica.key,
        needs.replica_spec(pod, spec, shape, first.queue, constraints),
        created_at=created.timestamp() if created else None,
        hosts=first.placement.hosts if first.placement else (),
    )
