"""The command, its guards, and the page in headless Chromium, against a dev cluster that runs real pods."""

import http.client
import json
import re
from contextlib import closing

import pytest

from tests.support.browser import expect
from tests.support.cluster import TIMEOUT, job, queue
from tests.support.serving import lone_pod

pytestmark = pytest.mark.slow

FLEET = "v5e-4=2,trn2-64=1"
MARKUP = "<img src=x onerror=document.title=1><b id=bold>loss</b>"
SECRET = "not-for-the-page"


@pytest.fixture(scope="module")
def busy(module_cluster):
    """`train` runs after one crash and holds the other pool as its spare, so `next` waits."""
    crash_once = (
        'if [ "$SLICEWAY_ATTEMPT" = 1 ]; then printf "$OUTPUT"; exit 7; fi; echo step 12; exec sleep 1000'
    )
    env = {"OUTPUT": MARKUP + r"\033[31mred\033]0;title\007\n", "KEY": SECRET}
    progress = {"logPattern": r"step (\d+)"}
    module_cluster.apply(
        queue("research", quota={"v5e": 4}, limit={"v5e": 16}),
        job("train", crash_once, "v5e-4", env=env, queue="research", spareSlices=1, progress=progress),
    )
    module_cluster.wait_for(lambda: module_cluster.status("train").get("step") == 12)
    module_cluster.apply(job("next", "true", "v5e-4", slices=2, queue="research"))
    return module_cluster


@pytest.fixture(scope="module")
def dashboard(start_dashboard, busy):
    return start_dashboard()


def ask(dashboard, path, method="GET", **headers):
    """The status, the headers and the first line of the reply."""
    address = dashboard.origin.removeprefix("http://")
    with closing(http.client.HTTPConnection(address, timeout=TIMEOUT)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.headers, reply.readline()


def test_only_this_runs_token_from_the_pages_own_origin_gets_data(dashboard):
    bearer = {"Authorization": f"Bearer {dashboard.token}"}
    status, _, line = ask(dashboard, "/updates", **bearer, Origin=dashboard.origin)
    assert status == 200
    assert "job:default/train" in json.loads(line)["set"]
    assert SECRET.encode() not in line
    assert ask(dashboard, "/updates", **bearer, Host="localhost:9999")[0] == 200  # through a tunnel

    for offered in ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer é"}):
        assert ask(dashboard, "/updates", **offered)[0] == 401
        assert ask(dashboard, "/remedies?job=default/next", **offered)[0] == 401
    assert ask(dashboard, "/remedies?job=absent", **bearer)[::2] == (200, b"[]")
    for path in ("/", "/updates", "/remedies"):
        for host in ("rebound.example", "127.0.0.1.example", "localhost.example:80", ""):
            assert ask(dashboard, path, **bearer, Host=host)[0] == 403
        for origin in ("http://site.example", "http://127.0.0.1:1", "null"):
            assert ask(dashboard, path, **bearer, Origin=origin)[0] == 403


def test_the_server_takes_no_writes_serves_only_the_page_and_forbids_framing(dashboard):
    assert ask(dashboard, "/updates", "POST", Authorization=f"Bearer {dashboard.token}")[0] == 405
    assert ask(dashboard, "/..%2Fserver.py")[0] == 404
    for path in ("/", "/missing"):
        policy = ask(dashboard, path)[1]["Content-Security-Policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))


def test_a_port_in_use_is_refused_by_name(dashboard, busy):
    port = dashboard.origin.rpartition(":")[2]
    done = busy.sliceway("dashboard", "--port", port, check=False)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: cannot listen on port {port}: Address already in use")


def test_goodput_keeps_pace_with_productive_time_while_no_status_is_written(dashboard, busy, page):
    def shares():
        text = page.locator("#job").inner_text()
        found = (re.search(each + r"\s*(\d+)%", text) for each in ("Goodput", r"productive [\dms ]*s"))
        return [int(each[1]) if each else 0 for each in found]

    page.goto(f"{dashboard.address}&job=default/stalls")
    stalls = "sleep 3; echo step 1; exec sleep 1000"
    busy.apply(job("stalls", stalls, "trn2-64", progress={"logPattern": r"step (\d+)"}))
    try:
        busy.wait_for(lambda: busy.status("stalls").get("step"))
        busy.dev.stop("controller")
        status = busy.status("stalls")
        busy.wait_for(lambda: shares()[0] >= 100 * float(status["goodput"]) + 10, what="goodput to rise")
        # Only the share of productive time counts the wait for chips.
        waited = (status["seconds"]["queued"] + 0.5) / 3

        def agree():
            goodput, productive = shares()
            return productive - 1 <= goodput <= productive * (1 + waited) + 1

        # That share comes from whole seconds, which are too coarse while the job is very young.
        busy.wait_for(agree, what="goodput to agree with productive time")
    finally:
        busy.dev.start("controller")
        busy.kubectl("delete", "msj", "stalls")
        busy.wait_for(lambda: not busy.pods("stalls"))


def test_a_jobs_attempts_are_shown_with_its_html_and_terminal_escapes_as_text(dashboard, page):
    page.goto(dashboard.address)
    page.get_by_role("table", name="With chips").get_by_role("link", name="train").click()

    detail = page.locator("#job")
    expect(detail.locator("pre")).to_have_text(MARKUP + r"\x1b[31mred\x1b]0;title\x07")
    expect(detail.locator(".attempts li")).to_contain_text(["Under way", "Crash"])
    expect(detail.locator(".timeline .attempt")).to_have_count(2)
    expect(detail.get_by_role("img")).to_have_accessible_name(re.compile("productive"))
    expect(page.get_by_role("list", name="Key to the bars of time")).to_contain_text("productive")
    assert page.locator("img, #bold").count() == 0
    assert page.title() == "Sliceway"


def test_the_line_says_why_each_job_waits_and_queues_show_their_use(dashboard, busy, page):
    page.goto(dashboard.address)
    reason = busy.wait_for_phase("next", "Queued")["message"]
    waiting = page.get_by_role("table", name="Waiting")
    expect(waiting).to_contain_text(reason)
    expect(page.locator("#queues")).to_have_text("research8 v5equota 4 · 4 borrowed · limit 16")

    waiting.get_by_role("link", name="next").press("Enter")
    expect(page.locator("#job").get_by_role("link", name="train")).to_be_visible()

    page.get_by_role("searchbox").fill("queued")
    expect(page.locator("#jobs tbody tr")).to_have_text([re.compile("^next")])


def test_the_map_follows_hosts_health_and_can_be_read_with_the_keyboard(dashboard, busy, page):
    page.goto(dashboard.address)
    expect(page.locator("#map .letter")).to_have_text(["A", "A"])
    expect(page.locator("#map path.spare")).to_have_count(1)

    busy.fail("trn2-64-0-1")
    busy.kubectl("annotate", "node", "trn2-64-0-3", f"sliceway.dev/drain={MARKUP}")
    expect(page.locator("#trouble")).to_contain_text(f"trn2-64-0-3 draining: {MARKUP}")
    page.locator("#map .badge.failed").hover()
    expect(page.locator("#tooltip")).to_have_text("trn2-64-0-1no jobfailed: NotReady")

    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#domain")).to_contain_text("trn2-64-0-1 · no job · failed: NotReady")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#domain")).to_contain_text("train slice 0")

    busy.repair("trn2-64-0-1")
    expect(page.locator("#map .badge.failed")).to_have_count(0)


def test_services_are_listed_with_why_they_wait_and_marked_on_the_map(dashboard, busy, page):
    page.goto(dashboard.address)
    expect(page.locator("#map .letter")).to_have_text(["A", "A"])
    expect(page.locator("#serving")).to_be_hidden()

    neuron = {"resources": {"limits": {"aws.amazon.com/neuron": "16"}}}
    fields = {"accelerator": "trn2-16", "main": neuron, "tolerations": [{"operator": "Exists"}]}
    busy.apply(lone_pod("chat", queue="default", **fields), lone_pod("stray", queue="absent", **fields))
    try:
        rows = page.get_by_role("table", name="Serving").locator("tbody tr")
        expect(rows).to_have_text([re.compile("default/chat100trn2-16default$"), re.compile("queue absent")])
        expect(page.locator("#map .letter")).to_have_text(["B", "A", "A"])
    finally:
        busy.kubectl("delete", "pods", "chat", "stray")
    expect(page.locator("#serving")).to_be_hidden()


def test_a_user_with_few_rights_is_told_what_is_missing_and_when_the_dashboard_stops(
    start_dashboard, dashboard, module_cluster, tmp_path, page
):
    own = start_dashboard("--kubeconfig", module_cluster.job_reader("ann", tmp_path))
    page.goto(f"{own.origin}/#token={dashboard.token}")
    expect(page.get_by_role("alert")).to_contain_text("current token")
    expect(page.locator("main")).to_be_hidden()

    page.goto("about:blank")
    page.goto(own.address)
    expect(page.locator("#missing")).to_contain_text("you may not list nodes")
    expect(page.locator("#missing")).to_contain_text("cannot tell whether one is running")
    expect(page.get_by_role("table", name="With chips")).to_contain_text("train")

    assert own.stop() == 0
    expect(page.get_by_role("alert")).to_contain_text("run it again and open the new address")
    expect(page.get_by_role("table", name="With chips")).to_contain_text("train")


def test_the_page_says_while_the_api_server_is_out_of_reach(dashboard, busy, page):
    page.goto(dashboard.address)
    expect(page.get_by_role("status")).to_have_text("Live")
    busy.dev.stop("apiserver", kill=True)
    try:
        expect(page.get_by_role("alert")).to_contain_text("cannot reach the API server")
    finally:
        busy.dev.start("apiserver")
    expect(page.get_by_role("status")).to_have_text("Live")
