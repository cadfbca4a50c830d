"""Keeps every test off metadata services, and provides dev clusters. See tests/support/cluster.py."""

import importlib.util
import os
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from sliceway.devcluster.switches import OFFLINE

if TYPE_CHECKING:
    from tests.support.cluster import Cluster

os.environ.update(OFFLINE)
# A test that forgets to name its cluster must not find the developer's own.
os.environ["KUBECONFIG"] = os.devnull
os.environ.pop("KUBERNETES_SERVICE_HOST", None)
os.environ.pop("RAY_ADDRESS", None)
urllib.request.install_opener(urllib.request.build_opener(urllib.request.ProxyHandler({})))

LIBTPU_REFUSED = "the package registry refused libtpu"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--no-skips", action="store_true", help="Fail any test that would skip.")
    parser.addoption(
        "--libtpu-refused",
        action="store_true",
        help="The package registry refused libtpu: let the tests that need it skip, even with --no-skips.",
    )


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if importlib.util.find_spec("libtpu"):
        return
    reason = LIBTPU_REFUSED if config.getoption("--libtpu-refused") else "needs the tpu extra (700 MB)"
    for item in items:
        if item.get_closest_marker("libtpu"):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item):
    report = yield
    if report.skipped and item.get_closest_marker("libtpu") and LIBTPU_REFUSED in str(report.longrepr):
        return report
    return _forbid_skipping(report, item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector):
    return _forbid_skipping((yield), collector.config)


def _forbid_skipping(report, config: pytest.Config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"would skip: {report.longrepr}"
    return report


def _start(stack: ExitStack, folders: pytest.TempPathFactory, fleet: str, **options: Any) -> "Cluster":
    from sliceway.devcluster.cluster import DevCluster
    from tests.support.cluster import Cluster

    return Cluster(stack.enter_context(DevCluster.up(folders.mktemp("cluster"), fleet, **options)))


@pytest.fixture
def start_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., "Cluster"]]:
    """`start_cluster("v5e-16=2", hollow=True)`: a cluster for this test, with DevCluster.up's options."""
    with ExitStack() as stack:
        yield lambda fleet="v5e-16=3", **options: _start(stack, tmp_path_factory, fleet, **options)


@pytest.fixture(scope="module")
def module_cluster(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator["Cluster"]:
    """One cluster for a module, from its FLEET and CLUSTER_OPTIONS. Nothing is tidied between tests."""
    fleet = getattr(request.module, "FLEET", "v5e-16=3")
    with ExitStack() as stack:
        cluster = _start(stack, tmp_path_factory, fleet, **getattr(request.module, "CLUSTER_OPTIONS", {}))
        cluster.remember_nodes()
        yield cluster


@pytest.fixture
def cluster(module_cluster: "Cluster") -> Iterator["Cluster"]:
    """The module's cluster, with no jobs or pods and every node healthy."""
    yield module_cluster
    module_cluster.reset()
