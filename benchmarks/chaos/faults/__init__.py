"""The faults. Each returns whether it found something to happen to; only then is it counted."""

from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks.chaos.faults import autoscaler, bad_jobs, control_plane, edits, hosts, relays, saves, serving
from benchmarks.chaos.world import World

Fault = Callable[[World], Awaitable[bool]]

# Each fault, and how many times it happens in one round.
FAULTS: dict[str, tuple[Fault, int]] = {
    "leader killed": (control_plane.kill_leader, 4),
    "leader paused": (control_plane.pause_leader, 1),
    "API server restarted": (control_plane.restart_apiserver, 1),
    "watches dropped": (control_plane.drop_watches, 4),
    "429s": (control_plane.throttle, 3),
    "replies lost": (control_plane.lose_replies, 3),
    "pod deleted": (hosts.delete_pod, 4),
    "worker crashed": (hosts.crash_worker, 4),
    "host failed": (hosts.fail_host, 3),
    "host failed silently": (partial(hosts.fail_host, silently=True), 1),
    "node deleted": (hosts.delete_node, 1),
    "maintenance notice": (hosts.announce_maintenance, 3),
    "relay killed": (relays.kill_relay, 5),
    "relay frozen": (relays.freeze_relay, 3),
    "relay's host failed": (relays.fail_relays_host, 1),
    "job deleted": (edits.delete_job, 2),
    "job recreated": (partial(edits.delete_job, recreate=True), 3),
    "job suspended or cancelled": (edits.suspend_or_cancel, 3),
    "job moved to another queue": (edits.move_job, 8),
    "spec edited": (edits.edit_spec, 7),
    "queue edited": (edits.edit_queue, 8),
    "time limit dropped after backfill": (edits.drop_time_limit, 1),
    "invalid job": (bad_jobs.invalid_job, 7),
    "unschedulable job": (bad_jobs.unschedulable_job, 4),
    "crashing job": (bad_jobs.crashing_job, 2),
    "huge job": (bad_jobs.huge_job, 1),
    "service scaled": (serving.scale, 5),
    "service rolled out": (serving.roll_out, 2),
    "serving group added": (serving.add_group, 2),
    "stock-out": (partial(autoscaler.misbehave, stock=1), 2),
    "partial pool": (partial(autoscaler.misbehave, partial=True), 1),
    "booking expired": (partial(autoscaler.misbehave, delay=3, booking=0), 1),
    "rented domain revoked": (autoscaler.revoke, 2),
    "storage outage": (saves.storage_outage, 7),
    "verdict on a save lost": (saves.lose_verdict, 4),
    "proposal of a save lost": (saves.lose_proposal, 2),
}
