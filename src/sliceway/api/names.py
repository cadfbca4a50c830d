"""The names that Sliceway uses in the Kubernetes API, and the API's way of writing times."""

from datetime import UTC, datetime

from sliceway.api.errors import InputError, quoted

GROUP = "sliceway.dev"
VERSION = "v1"
API_VERSION = f"{GROUP}/{VERSION}"

JOB_KIND = "MultisliceJob"
JOB_PLURAL = "multislicejobs"
JOB_SHORT_NAME = "msj"
QUEUE_KIND = "Queue"
QUEUE_PLURAL = "queues"
DEFAULT_QUEUE = "default"
USAGE_KIND = "UsageRecord"
USAGE_PLURAL = "usagerecords"

# Where the manifests put the controller, the name of its Deployment and its ConfigMap, and the key in that.
SYSTEM_NAMESPACE = "sliceway-system"
CONTROLLER = "sliceway-controller"
CONFIG_KEY = "config.yaml"

# A job's name is a DNS label, short enough to leave room for the suffixes of its pods and Services.
MAX_JOB_NAME = 40
JOB_NAME_PATTERN = r"^[a-z]([-a-z0-9]*[a-z0-9])?$"

ARRAY_LABEL = f"{GROUP}/array"  # on the jobs of one `submit --array`

# Labels on pods.
JOB_LABEL = f"{GROUP}/job"
JOB_UID_LABEL = f"{GROUP}/job-uid"
SLICE_INDEX_LABEL = f"{GROUP}/slice-index"
HOST_INDEX_LABEL = f"{GROUP}/host-index"
PLACEHOLDER_LABEL = f"{GROUP}/placeholder"  # on a pod that only asks an autoscaler for a node

# What a serving pod's template says, and the private annotation that its Binding adds.
SCHEDULER_NAME = "sliceway"
QUEUE_LABEL = f"{GROUP}/queue"
ACCELERATOR_LABEL = f"{GROUP}/accelerator"
PLACEMENT_ANNOTATION = f"{GROUP}/placement"

# On worker pods, and private: the hosts in a slice, which with the labels gives a pod's ranks.
SLICE_HOSTS_ANNOTATION = f"{GROUP}/slice-hosts"
# On worker pods, and private: an identity of the job's checkpoint folder, the same for jobs that share it.
CHECKPOINT_FOLDER_ANNOTATION = f"{GROUP}/checkpoint-folder"

# Annotations on nodes.
DRAIN_ANNOTATION = f"{GROUP}/drain"  # its value is the reason
END_ANNOTATION = f"{GROUP}/ends-at"  # an RFC 3339 time at which the node will be taken away
QUARANTINE_ANNOTATION = f"{GROUP}/quarantined-until"  # its value is an RFC 3339 time
STRIKES_ANNOTATION = f"{GROUP}/strikes"  # private: the faults held against the node, kept across leaders
WITHHELD_ANNOTATION = f"{GROUP}/withheld"  # private: why the leader gives out fewer chips than the node has

_EARLIEST_TIME = datetime(1, 1, 2, tzinfo=UTC).timestamp()
_LATEST_TIME = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()


def format_time(unix: float) -> str:
    """RFC 3339 in UTC, to the second, as Kubernetes writes times."""
    return datetime.fromtimestamp(unix, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: str) -> float:
    """Unix seconds from an RFC 3339 time, kept within the years that `format_time` can write."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    # Without an offset the answer would depend on this machine's time zone.
    if moment is None or moment.tzinfo is None:
        raise InputError(f"{quoted(text)} is not an RFC 3339 time, such as 2026-01-31T12:00:00Z")
    return min(max(moment.timestamp(), _EARLIEST_TIME), _LATEST_TIME)
