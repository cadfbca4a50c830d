"""The page says when it is behind a cluster in which nothing changes, or no controller runs, and recovers."""

import asyncio
import base64
import random
import re
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from benchmarks.chaos.proxy import Proxy
from tests.support.browser import expect, tab
from tests.support.cluster import TIMEOUT

pytestmark = pytest.mark.slow

FLEET = "v5e-4=1"
CLUSTER_OPTIONS = {"hollow": True}
# In milliseconds. A watch with the default patience would take longer, and an event never comes.
PROMPTLY = 45_000


class FaultyProxy(Proxy):
    """Stands before the real API server, and can refuse every request or answer none."""

    refusal = None  # an HTTP status
    hung = False

    async def _answer(self, request):
        while self.hung:
            await asyncio.sleep(0.05)
        if self.refusal:
            return web.Response(status=self.refusal, text=f"the proxy says {self.refusal}")
        return await super()._answer(request)

    def hang(self, hung):
        self.hung = hung
        self.stalled_until = float("inf") if hung else 0

    async def _relay(self, request, reply):
        response = await super()._relay(request, reply)
        while self.hung:  # not even the end of a watch gets through
            await asyncio.sleep(0.05)
        return response


@pytest.fixture(scope="module")
def loop():
    running = asyncio.new_event_loop()
    thread = threading.Thread(target=running.run_forever)
    thread.start()
    yield running
    running.call_soon_threadsafe(running.stop)
    thread.join()
    running.close()


@pytest.fixture(scope="module")
def proxy(module_cluster, loop):
    module_cluster.kubectl("apply", "-f", Path(__file__).parents[2] / "manifests/user-roles.yaml")
    token = module_cluster.token("viewer")
    for role in ("sliceway-view", "sliceway-view-fleet"):
        binding = (f"viewer-{role}", f"--clusterrole={role}", "--serviceaccount=default:viewer")
        module_cluster.kubectl("create", "clusterrolebinding", *binding)
    may_list = ("auth", "can-i", "list", "nodes", "--as=system:serviceaccount:default:viewer")
    module_cluster.wait_for(lambda: module_cluster.kubectl(*may_list, check=False).returncode == 0)

    server = yaml.safe_load(module_cluster.kubeconfig.read_text())["clusters"][0]["cluster"]
    authority = base64.b64decode(server["certificate-authority-data"]).decode()
    started = FaultyProxy(server["server"], authority, token, random.Random(0))
    asyncio.run_coroutine_threadsafe(started.start(), loop).result(TIMEOUT)
    yield started
    asyncio.run_coroutine_threadsafe(started.stop(), loop).result(TIMEOUT)


@pytest.fixture(scope="module")
def dashboard(start_dashboard, module_cluster, proxy, tmp_path_factory):
    config = yaml.safe_load(module_cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"] = {"server": proxy.url}
    config["users"][0]["user"] = {}
    path = tmp_path_factory.mktemp("viewer") / "kubeconfig"
    path.write_text(yaml.safe_dump(config))
    started = start_dashboard("--kubeconfig", path)
    yield started
    started.stop()


@pytest.fixture
def page(browser, dashboard):
    with tab(browser, dashboard.origin, timezone_id="UTC", locale="en-GB") as opened:
        opened.goto(dashboard.address)
        expect(opened.get_by_role("status")).to_have_text("Live")
        yield opened


def shown_time(page):
    """The time of "as it was at", which has no seconds once the day is over."""
    text = re.search(r"as it was at (.*)\.$", page.get_by_role("alert").inner_text())[1]
    if "," in text:
        return (
            datetime.strptime(text.replace("Sept", "Sep"), "%d %b %Y, %H:%M").replace(tzinfo=UTC).timestamp()
        )
    return datetime.combine(datetime.now(UTC), datetime.strptime(text, "%H:%M:%S").time(), UTC).timestamp()


@pytest.mark.parametrize("status", [503, 403])
def test_the_page_is_live_again_after_refusals_though_nothing_changes(page, proxy, loop, status):
    proxy.refusal = status
    loop.call_soon_threadsafe(proxy.drop_watches, False)
    try:
        expect(page.get_by_role("alert")).to_contain_text(f"the proxy says {status}")
        expect(page.get_by_role("status")).to_have_text("Not live")
    finally:
        proxy.refusal = None
    expect(page.get_by_role("status")).to_have_text("Live", timeout=PROMPTLY)
    expect(page.locator("#missing")).not_to_contain_text("Lease")


def test_a_hung_server_is_noticed_and_the_time_shown_is_from_before_it_hung(page, proxy):
    proxy.hang(True)
    hung_at = time.time()
    try:
        expect(page.get_by_role("status")).to_have_text("Not live", timeout=PROMPTLY)
        # A reply that was on its way when the proxy hung may arrive a moment later.
        assert hung_at - 120 < shown_time(page) < hung_at + 2
    finally:
        proxy.hang(False)
    expect(page.get_by_role("status")).to_have_text("Live", timeout=PROMPTLY)


def test_the_page_says_while_no_controller_runs(page, module_cluster):
    module_cluster.dev.stop("controller", kill=True)  # so its Lease still names it
    try:
        expect(page.get_by_role("status")).to_have_text("No controller")
        expect(page.get_by_role("alert")).to_contain_text("sliceway doctor")
    finally:
        module_cluster.dev.start("controller")
    expect(page.get_by_role("status")).to_have_text("Live")
