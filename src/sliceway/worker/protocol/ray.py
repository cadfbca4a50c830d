"""The variables through which the controller, the gateway and the user instruct `ray_node`."""

MODULE = "sliceway.worker.ray_node"

# From the controller. None of these reaches the driver.
ENV_HEAD = "SLICEWAY_RAY_HEAD"  # host:port, for each attempt; absent in a compile pod, which is its own head
ENV_IP = "SLICEWAY_RAY_IP"
ENV_RESOURCES = "SLICEWAY_RAY_RESOURCES"  # JSON: this host's chips, by Ray's names
ENV_RUNTIME_ENV = "SLICEWAY_RAY_RUNTIME_ENV"  # JSON

# From the gateway, in the job's template.
ENV_UPLOADS = "SLICEWAY_RAY_UPLOADS"  # JSON: {"urls": {Ray's URI: URL}, "authority": PEM or null}
ENV_METADATA = "SLICEWAY_RAY_METADATA"  # JSON: the Ray job's metadata
ENV_RESERVE = "SLICEWAY_RAY_RESERVE"  # JSON: what the driver takes of its host, as options of an actor

# From the user: more flags for `ray start`, which win over Sliceway's.
ENV_FLAGS = "SLICEWAY_RAY_FLAGS"
ENV_HEAD_FLAGS = "SLICEWAY_RAY_HEAD_FLAGS"

ENV_PREFIX = "SLICEWAY_RAY_"


class RayError(Exception):
    """Ray could not be started or has died, for a reason that the message states."""
