"""The agent's default image is the controller's own, so that an upgrade names one image in one place."""

import os
import socket

from sliceway.api.errors import InputError
from sliceway.controller.config import Agent, Config
from sliceway.kube import paths
from sliceway.kube.client import ApiError, Client

CONTAINER = "controller"
_ADVICE = "set agent.image in the configuration"


async def with_agent_source(config: Config, client: Client) -> Config:
    if config.agent.image or config.agent.python:
        return config
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise InputError(f"the controller is not in a pod, so it has no image to give agents; {_ADVICE}")
    try:
        pod = await client.get(paths.pods(client.namespace, socket.gethostname()))
    except ApiError as error:
        if error.transient:
            raise
        raise InputError(f"the controller cannot read its own pod ({error.message}); {_ADVICE}") from None
    # By name, because a service mesh may put its own container first.
    images = [each["image"] for each in pod["spec"]["containers"] if each["name"] == CONTAINER]
    if not images:
        raise InputError(f"the controller's pod has no container called {CONTAINER}; {_ADVICE}")
    return config.model_copy(update={"agent": Agent(image=images[0], python=None)})
