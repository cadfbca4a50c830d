"""How output is kept under `logs.dir`. Agents write this layout, and `sliceway logs` reads it.

    DIR/v1/NAMESPACE/JOB/UID/attempt-2/rank-0/000000.POD.log

One rank's output in one attempt is a series of numbered parts, each of whole lines. A gap in the numbers
is where the size cap removed some. Each line is an RFC 3339 time, a space and the program's own bytes.
Any change that an earlier reader would misread needs a new VERSION.
"""

import re
from datetime import UTC, datetime

VERSION = "v1"
LARGEST_PART = 512 * 1024

ATTEMPT = re.compile(r"attempt-([0-9]{1,9})")
RANK = re.compile(r"rank-([0-9]{1,9})")
PART = re.compile(r"([0-9]{6,12})\.(.+)\.log")


def name_folder(root: str, namespace: str, name: str) -> str:
    """Holds a folder for each job that has had this name."""
    return f"{root.rstrip('/')}/{VERSION}/{namespace}/{name}"


def job_folder(root: str, namespace: str, name: str, uid: str) -> str:
    return f"{name_folder(root, namespace, name)}/{uid}"


def attempt_folder(job: str, attempt: int) -> str:
    return f"{job}/attempt-{attempt}"


def rank_folder(job: str, attempt: int, rank: int | str) -> str:
    return f"{attempt_folder(job, attempt)}/rank-{rank}"


def part_name(number: int, pod: str) -> str:
    return f"{number:06d}.{pod}.log"


def stamp(unix: float) -> bytes:
    """What a line begins with."""
    return datetime.fromtimestamp(unix, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ ").encode()
