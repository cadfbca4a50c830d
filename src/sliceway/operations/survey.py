"""A cluster's nodes, read as the controller reads them."""

from dataclasses import dataclass

from sliceway.kube import paths
from sliceway.kube.client import Client
from sliceway.kube.objects import Node, node_info
from sliceway.kube.watch import Watch
from sliceway.topology.catalogue import Catalogue
from sliceway.topology.host import Host
from sliceway.topology.labels import UnknownNode, read_host


@dataclass(frozen=True, slots=True)
class Survey:
    """Every node by name, and either its host or why it is not understood."""

    nodes: dict[str, Node]
    hosts: dict[str, Host]
    not_understood: dict[str, str]  # why, by node


async def survey(client: Client, catalogue: Catalogue) -> Survey:
    watch = Watch(client, paths.nodes(), Node, lambda _: None, lambda _: None)
    await watch.list()
    found = Survey({}, {}, {})
    for node in sorted(watch.objects.values(), key=lambda node: node.metadata.name):
        name = node.metadata.name
        found.nodes[name] = node
        try:
            found.hosts[name] = read_host(node_info(node), catalogue)
        except UnknownNode as error:
            found.not_understood[name] = error.reason
    return found
