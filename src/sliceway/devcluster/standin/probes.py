"""A container's probes and its preStop hook, run as a kubelet runs them."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

import aiohttp

from sliceway.devcluster.process import Process, StartError
from sliceway.devcluster.standin.sandbox import Launch
from sliceway.kube.client import Json


class Prober:
    """Probes one run of a container. It always calls the pod's own address, whatever `host` says."""

    def __init__(self, container: Json, launch: Launch, ip: str) -> None:
        self._container = container
        self._launch = launch
        self._ip = ip

    async def verdicts(self, probe: Json) -> AsyncIterator[bool]:
        """Yields each result that has come often enough in a row to count. The API server sets defaults."""
        await asyncio.sleep(probe.get("initialDelaySeconds", 0))
        last = None
        in_a_row = 0
        while True:
            passed = False
            with suppress(TimeoutError):
                passed = await asyncio.wait_for(self.perform(probe), probe["timeoutSeconds"])
            in_a_row = in_a_row + 1 if passed == last else 1
            last = passed
            if in_a_row >= probe["successThreshold" if passed else "failureThreshold"]:
                yield passed
            await asyncio.sleep(probe["periodSeconds"])

    async def perform(self, handler: Json) -> bool:
        """Returns whether the probe or hook succeeded. A gRPC probe only opens the port."""
        try:
            if action := handler.get("exec"):
                return await self._execute(action["command"])
            if action := handler.get("httpGet"):
                return await self._get(action)
            if action := handler.get("tcpSocket") or handler.get("grpc"):
                _, writer = await asyncio.open_connection(self._ip, self._port(action))
                writer.close()
            else:
                await asyncio.sleep(handler.get("sleep", {}).get("seconds", 0))
        except (OSError, LookupError, StartError, aiohttp.ClientError):
            return False
        return True

    async def _execute(self, command: list[str]) -> bool:
        process = await Process.start(command, self._launch.env, self._launch.cwd, Path(os.devnull))
        try:
            return await asyncio.shield(process.wait()) == 0
        finally:
            process.kill()

    async def _get(self, action: Json) -> bool:
        url = f"{action['scheme'].lower()}://{self._ip}:{self._port(action)}/{action['path'].lstrip('/')}"
        headers = [(each["name"], each["value"]) for each in action.get("httpHeaders", ())]
        async with (
            aiohttp.ClientSession() as session,
            session.get(url, headers=headers, ssl=False, allow_redirects=False) as reply,
        ):
            return 200 <= reply.status < 400

    def _port(self, action: Json) -> int:
        port = action["port"]
        named = {each.get("name"): each["containerPort"] for each in self._container.get("ports", ())}
        return int(named[port] if isinstance(port, str) else port)
