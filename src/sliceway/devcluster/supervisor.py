"""The one process behind a dev cluster: it runs the services, is every stand-in node, and takes orders.

Whoever starts it reads its progress from standard output and holds its standard input. When that pipe
closes the cluster stops, unless a line came through it first, which means "stay up without me".
"""

import asyncio
import gc
import json
import logging
import os
import resource
import signal
import sys
from contextlib import AsyncExitStack, suppress
from importlib import resources
from typing import Any

import msgspec
import yaml

from sliceway.api.errors import InputError, SlicewayError, quoted
from sliceway.api.names import SYSTEM_NAMESPACE
from sliceway.devcluster import pki, services
from sliceway.devcluster.folder import Folder
from sliceway.devcluster.standin.agents import Wiring
from sliceway.devcluster.standin.autoscaler.crd import provisioning_request_crd
from sliceway.devcluster.standin.autoscaler.loop import Autoscaler
from sliceway.devcluster.standin.autoscaler.settings import Behaviour
from sliceway.devcluster.standin.kubelets import Kubelets
from sliceway.devcluster.supervised import SupervisedService
from sliceway.kube import paths
from sliceway.kube.client import Client, connect

log = logging.getLogger(__name__)


class Supervisor:
    """Brings the cluster up in order, then answers `DevCluster` on the control socket."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._settings = folder.read_settings()
        self._services: dict[str, SupervisedService] = {}
        self._kubelets: Kubelets
        self._autoscaler: Autoscaler | None = None

    async def run(self) -> None:
        """Runs the cluster until cancelled."""
        folder = self._folder
        settings = self._settings
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._stop_services)
            _report(progress="Starting etcd and kube-apiserver")
            pki.generate(folder.pki)
            services.write_files(folder, settings)
            await self._supervise(services.etcd(folder, settings)).start()
            apiserver = self._supervise(services.apiserver(folder, settings))
            await apiserver.launch()
            # This imports for most of a second, while the API server starts.
            client = await stack.enter_async_context(await connect(folder.kubeconfig))
            await apiserver.start()

            _report(progress="Installing the resource types")
            await _install(client, [provisioning_request_crd()] if settings.on_demand else [])
            if settings.controller_manager:
                # After the resource types, or its garbage collector would not know them for 30 s.
                _report(progress="Starting kube-controller-manager")
                await self._supervise(services.controller_manager(folder, settings)).launch()
            _report(progress="Creating the nodes")
            self._kubelets = await stack.enter_async_context(Kubelets(client, folder, settings))
            await self._kubelets.start()
            if settings.on_demand:
                self._autoscaler = Autoscaler(client, settings.on_demand)
                stack.callback(asyncio.create_task(self._autoscaler.run()).cancel)
            for service in services.add_ons(folder, settings):
                supervised = self._supervise(service)
                if service.name in settings.services:
                    _report(progress=f"Starting the {service.name}")
                    await supervised.start()
            if settings.controller_manager:
                await self._service("controller-manager").start()

            path = stack.enter_context(folder.control_socket())
            server = await asyncio.start_unix_server(self._answer, path)
            stack.callback(server.close)
            _report(ready=True)
            await asyncio.Event().wait()

    def _supervise(self, service: services.Service) -> SupervisedService:
        self._services[service.name] = SupervisedService(service, self._folder)
        return self._services[service.name]

    async def _stop_services(self) -> None:
        # Nothing that they would save outlives the cluster.
        await asyncio.gather(*(service.stop(kill=True) for service in self._services.values()))

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            reply = {"result": await self._carry_out(json.loads(await reader.readline()))}
        except SlicewayError as error:
            reply = _described(error)
        except Exception as error:
            log.exception("an order failed")
            reply = _described(error)
        writer.write(json.dumps(reply).encode() + b"\n")
        writer.close()

    async def _carry_out(self, order: dict[str, Any]) -> Any:
        match order:
            case {"do": "fail", "node": node, "silently": silently}:
                await self._kubelets.fail(node, silently)
            case {"do": "repair", "node": node}:
                await self._kubelets.repair(node)
            case {"do": "notice", "node": node}:
                await self._kubelets.notice(node)
            case {"do": "shut_down", "node": node, "grace": grace}:
                await self._kubelets.shut_down(node, grace)
            case {"do": "autoscaler", "behaviour": behaviour}:
                self._running_autoscaler().behaviour = msgspec.convert(behaviour, Behaviour)
            case {"do": "rented"}:
                return self._running_autoscaler().rented
            case {"do": "revoke", "node": node}:
                await self._running_autoscaler().revoke(node)
            case {"do": "crash", "node": node}:
                await self._kubelets.crash(node)
            case {"do": "wire", "wiring": wiring}:
                self._kubelets.agents.wiring = Wiring(wiring)
            case {"do": "starts", "job": job}:
                return msgspec.to_builtins(self._kubelets.agents.starts.get(job))
            case {"do": "streams"}:
                return sum(agent.session.connected for agent in self._kubelets.agents.live)
            case {"do": "start", "service": name}:
                await self._service(name).start()
            case {"do": "stop", "service": name, "kill": kill}:
                await self._service(name).stop(kill)
            case {"do": "pids"}:
                pids = {name: service.pid for name, service in self._services.items() if service.pid}
                return {"supervisor": os.getpid(), **pids}
            case _:
                raise SlicewayError("this dev cluster was started by another version; take it down and up")
        return None

    def _running_autoscaler(self) -> Autoscaler:
        if self._autoscaler is None:
            raise InputError("this dev cluster has no autoscaler; start it with --on-demand")
        return self._autoscaler

    def _service(self, name: str) -> SupervisedService:
        if name not in self._services:
            raise InputError(f"no service {quoted(name)}; choose from {', '.join(self._services)}")
        return self._services[name]


async def _install(client: Client, more_crds: list[dict[str, Any]]) -> None:
    # The API server makes "default" itself, but not always before it says that it is ready.
    for name in ("default", SYSTEM_NAMESPACE):
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        await client.patch(paths.namespaces(name), namespace, "apply")

    files = [
        file
        for file in (resources.files("sliceway.manifests") / "crds").iterdir()
        if file.name.endswith(".yaml")
    ]
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    documents = [document for file in files for document in yaml.load_all(file.read_text(), loader)]
    crds = [document for document in documents if document and document["kind"] == "CustomResourceDefinition"]
    crds += more_crds
    for crd in crds:
        await client.patch(paths.crds(crd["metadata"]["name"]), crd, "apply", type=bytes)
    async with asyncio.timeout(60):
        for crd in crds:
            while not _established(await client.get(paths.crds(crd["metadata"]["name"]))):
                await asyncio.sleep(0.05)


def _established(crd: dict[str, Any]) -> bool:
    conditions = crd.get("status", {}).get("conditions") or ()
    return any(each["type"] == "Established" and each["status"] == "True" for each in conditions)


def _described(error: Exception) -> dict[str, Any]:
    message = str(error) if isinstance(error, SlicewayError) else f"the dev cluster failed: {error!r}"
    return {"error": message, "input": isinstance(error, InputError)}


def _report(**news: object) -> None:
    with suppress(BrokenPipeError):
        os.write(1, json.dumps(news).encode() + b"\n")


async def _main(folder: Folder) -> None:
    loop = asyncio.get_running_loop()
    cluster = asyncio.create_task(Supervisor(folder).run())

    def stop() -> None:
        if not cluster.cancelling():  # a second signal must not interrupt the cleaning up
            cluster.cancel()

    def read_standard_input() -> None:
        loop.remove_reader(0)
        if not os.read(0, 64):
            stop()

    loop.add_reader(0, read_standard_input)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, stop)
    try:
        await cluster
    except asyncio.CancelledError:
        log.info("stopped")
    except Exception as error:
        log.exception("the cluster failed")
        _report(**_described(error))
    finally:
        folder.clear()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # The controller inherits this, and holds one connection per host.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # With thousands of hollow nodes, the default thresholds would walk a large heap again and again.
    gc.set_threshold(50_000, 20, 100)
    asyncio.run(_main(Folder(sys.argv[1])))
