"""Makes a new Ray cluster ready for its driver: `python ray_setup.py ORDER_FILE ANSWER_FILE`.

It stores the uploads, waits for every host, has Ray build the runtime environment on the head, and answers
with the variables and folder that Ray gives a process in it. That is how Ray's own job server finds them,
so pip, uv, conda and every other field work as they do there.

The image's Python runs this as a script. It may be older than Sliceway's, and may lack the rest of Sliceway.
"""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

# Long enough for a host to try again once; pods and images are already there.
JOIN_SECONDS = 600


class Holder:
    """Lives in the runtime environment, so that Ray keeps it and the uploads for as long as it runs."""

    def describe(self) -> tuple[dict[str, str], str]:
        return dict(os.environ), str(Path.cwd())


def store_uploads(address: str, files: dict[str, str]) -> None:
    """Before `ray.init`, at which every host starts to look for them."""
    from ray._raylet import GcsClient

    store = GcsClient(address=address)
    for uri, file in files.items():
        store.internal_kv_put(uri.encode(), Path(file).read_bytes(), True, None)
        Path(file).unlink()


def wait_for_hosts(wanted: int) -> None:
    import ray

    deadline = time.monotonic() + JOIN_SECONDS
    while (joined := sum(node["Alive"] for node in ray.nodes())) < wanted:
        if time.monotonic() > deadline:
            sys.exit(
                f"sliceway: only {joined} of {wanted} hosts joined Ray in {JOIN_SECONDS} s; "
                "can the job's pods reach each other on every port?"
            )
        time.sleep(0.2 + wanted / 2000)


def check_fits(reserve: dict[str, Any], node_id: str) -> None:
    """Ray would wait for ever."""
    import ray

    (has,) = [node["Resources"] for node in ray.nodes() if node["NodeID"] == node_id]
    names = {"num_cpus": "CPU", "num_gpus": "GPU", "memory": "memory"}
    wanted = {name: reserve.get(option, 0) for option, name in names.items()}
    for name, amount in {**wanted, **reserve.get("resources", {})}.items():
        if amount > has.get(name, 0):
            sys.exit(
                f"sliceway: the entrypoint asks for {amount:g} {name}; its host has {has.get(name, 0):g}"
            )


def prepare(order: dict[str, Any]) -> dict[str, Any]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    store_uploads(order["address"], order["uploads"])
    ray.init(
        order["address"],
        namespace="sliceway",
        runtime_env=order["runtime_env"] or None,
        log_to_driver=False,
        logging_level="ERROR",
    )
    context = ray.get_runtime_context()
    # Local folders have become URIs by now.
    answer = {"runtime_env": dict(context.runtime_env), "env": dict(os.environ), "cwd": str(Path.cwd())}
    if order["runtime_env"] or order["reserve"]:
        check_fits(order["reserve"], context.get_node_id())
        here = NodeAffinitySchedulingStrategy(context.get_node_id(), soft=False)
        options = {"num_cpus": 0, **order["reserve"], "lifetime": "detached", "scheduling_strategy": here}
        holder = ray.remote(Holder).options(**options).remote()
        answer["env"], answer["cwd"] = ray.get(holder.describe.remote())
    wait_for_hosts(order["hosts"])
    return answer


def main(order_file: str, answer_file: str) -> None:
    # This folder's modules must not hide the image's.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    import ray

    try:
        answer = prepare(json.loads(Path(order_file).read_text()))
    except (ValueError, TypeError, ray.exceptions.RayError) as error:
        sys.exit(f"sliceway: Ray cannot set up the runtime environment: {error}")
    Path(answer_file).write_text(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
