"""States that a page could hide or get wrong, on a dev cluster. Each test keeps to chips of its own."""

import json
import re
import time

import pytest

from sliceway.api import names
from tests.support.browser import LAPTOP, PHONE, expect, too_wide
from tests.support.cluster import container, job, pod, priority_class, queue

pytestmark = pytest.mark.slow

FLEET = "v5e-16=4,h100-8=4,v6e-4=1,tpu7x-8=1"
FOR_EVER = "exec sleep 1000"
NOISY = (
    r"for n in $(seq 60); do echo line $n of a long traceback; done; "
    r"printf 'epoch 10%%\repoch 55%%\repoch 100%%\r\n'; echo ValueError: the end; exit 3"
)


@pytest.fixture(scope="module")
def cluster(module_cluster):
    """`huge` can never fit, and `noisy` has failed with much output."""
    noisy = job("noisy", NOISY, "cpu-1", recovery={"maxRestarts": 0})
    module_cluster.apply(noisy, job("huge", "true", "v5e-16", slices=9))
    return module_cluster


@pytest.fixture(scope="module")
def dashboard(start_dashboard, cluster):
    return start_dashboard()


@pytest.fixture
def page(page, dashboard):
    page.goto(dashboard.address)
    return page


def row(page, name):
    return page.locator("#jobs tbody tr").filter(has=page.get_by_role("link", name=name, exact=True))


def chips(cluster, *accelerators):
    """What `sliceway fleet` says of each: the chips that are free, and those that are unavailable."""
    report = json.loads(cluster.sliceway("fleet", "-o", "json").stdout)
    counts = {each["name"]: (each["free"], each["unavailable"]) for each in report["accelerators"]}
    return [counts[name] for name in accelerators]


def test_the_page_the_fleet_command_and_the_scheduler_agree_on_chips_that_cannot_be_used(cluster, page):
    free = page.locator("#summary div", has_text="Chips free")
    expect(free).to_have_text("Chips free104")
    cluster.fail("v5e-16-0-1")
    cluster.kubectl("delete", "node", "v5e-16-1-2")
    cluster.kubectl("taint", "node", "v5e-16-2-0", "h100-8-0-0", "reserved=yes:NoSchedule")
    gpus = container(FOR_EVER, resources={"limits": {"nvidia.com/gpu": "3"}})
    cluster.apply(pod("notebook", "", "h100-8-1-0", containers=[gpus], tolerations=[{"operator": "Exists"}]))
    # No stand-in kubelet answers on these two, so the test can reject a pod for one.
    for node in ("h100-8-2-0", "h100-8-3-0"):
        cluster.fail(node, silently=True)
    expect(page.locator("#trouble")).to_contain_text("h100-8-1-0 occupied: other pods hold 3 chips")
    cluster.apply(job("turned", FOR_EVER, "h100-8"))
    [first] = cluster.wait_for(lambda: cluster.pods("turned"))
    rejected = {"phase": "Failed", "reason": "SysctlForbidden", "message": "Pod was rejected: no"}
    cluster.patch("pod", first["metadata"]["name"], {"status": rejected}, "--subresource=status")
    suspect = first["spec"]["nodeName"]

    for words in (
        f"{suspect} set aside: under suspicion",
        "h100-8-0-0 tainted: it has the taint reserved",
        "v5e-16-0-0 and 2 more stranded: v5e-16-0-1 is failed",
        "v5e-16-1-0 and 2 more stranded: its domain lacks a host",
        "v5e-16-2-1 and 2 more stranded: v5e-16-2-0 is tainted",
    ):
        expect(page.locator("#trouble")).to_contain_text(words)
    expect(free).to_have_text("Chips free29 63 unusable")
    expect(page.locator("#map path.unusable")).to_have_attribute("d", re.compile("^(M[^M]+){14}$"))
    assert chips(cluster, "v5e-16", "h100-8") == [(16, 44), (5, 19)]
    assert "STRANDED DOMAIN" in cluster.sliceway("fleet").stdout

    cluster.apply(job("pools", FOR_EVER, "v5e-16", slices=2), job("gpus", FOR_EVER, "h100-1", slices=14))
    for name in ("pools", "gpus"):
        cluster.wait_for(lambda name=name: cluster.status(name).get("reason") == "DoesNotFit")

    # The host returns when its accuser goes, and so do the chips when the other pod does.
    cluster.kubectl("delete", "msj/pools", "msj/gpus", "msj/turned", "pod/notebook", "--wait=false")
    expect(page.locator("#trouble")).not_to_contain_text(re.compile("set aside|occupied: other pods hold 3"))


def test_the_leader_removes_what_an_earlier_one_said_of_a_host(cluster):
    stale = '1:{"setAside":"under suspicion"}'
    cluster.kubectl("annotate", "node", "v5e-16-3-0", f"{names.WITHHELD_ANNOTATION}={stale}")
    cluster.wait_for(lambda: names.WITHHELD_ANNOTATION not in json.dumps(cluster.get("node", "v5e-16-3-0")))


def test_a_queue_counts_an_evicted_jobs_chips_once_while_its_workers_stop(cluster, page, tmp_path):
    lingers = f"trap '' TERM; touch {tmp_path}/up; until [ -e {tmp_path}/go ]; do sleep 0.2; done"
    cluster.apply(priority_class("high", 10))
    cluster.apply(job("low", lingers, "v6e-4", pod={"terminationGracePeriodSeconds": 600}))
    cluster.wait_for((tmp_path / "up").exists)
    cluster.wait_for_phase("low", "Running")
    cluster.apply(job("high", FOR_EVER, "v6e-4", priorityClassName="high"))
    try:
        cluster.wait_for(lambda: cluster.status("low").get("preemptions"))
        expect(page.locator("#map path.leaving")).to_have_count(1)
        for name in ("low", "high"):
            expect(
                page.get_by_role("table", name="With chips").get_by_role("link", name=name)
            ).to_be_visible()
        expect(page.locator("#queues .use", has_text="v6e")).to_have_text(re.compile("^4 v6e"))
    finally:
        (tmp_path / "go").touch()


def test_a_resumed_jobs_wait_leaves_out_its_suspension(cluster, page):
    cluster.apply(job("paused", "true", "trn2-64"))
    cluster.wait_for_phase("paused", "Queued")
    cluster.sliceway("suspend", "paused", "--wait")
    submitted = time.time()
    expect(row(page, "paused")).to_contain_text("Suspended")
    cluster.wait_for(lambda: time.time() > submitted + 5)
    resumed = time.time()
    cluster.sliceway("resume", "paused")

    waited = row(page, "paused").locator("[data-heading=For]").inner_text()
    seconds = sum(int(n) * {"m": 60, "s": 1}[unit] for n, unit in re.findall(r"(\d+)([ms])", waited))
    assert waited and seconds <= time.time() - resumed + 1


def test_an_invalid_queue_says_so_and_every_hatching_has_a_key(cluster, page):
    cluster.apply(queue("typo", quota={"v5x": 4}), queue("fine", quota={"v5e": 4}))
    expect(page.locator(".queue", has_text="typo")).to_contain_text("Invalid, and admits no jobs: unknown")
    expect(page.locator(".queue", has_text="fine")).to_have_text("fine0 v5equota 4")
    expect(page.locator("#queue-key li:has(.borrowed)")).to_have_text("borrowed")
    expect(page.locator("#legend li:has(.unusable)")).to_have_text("unusable")


def test_queues_stand_under_their_parents_and_one_whose_parent_is_missing_says_so(cluster, page):
    child = queue("b-child", parent="z-top", quota={"v5e": 4}, lendingLimit={"v5e": 2})
    cluster.apply(queue("z-top", limit={"v5e": 8}), child, queue("orphan", parent="gone"))
    expect(page.locator(".queue").last).to_have_text("b-childin z-top0 v5equota 4 · lends at most 2")
    expect(page.locator(".queue", has_text="orphan")).to_contain_text(re.compile("admits no jobs: .*gone"))


def test_a_failed_jobs_row_is_short_and_its_output_is_within_reach(cluster, page):
    failed = row(page, "noisy")
    expect(failed).to_contain_text("exited with code 3")
    assert failed.bounding_box()["height"] < 70
    assert "traceback" not in failed.inner_text()

    page.set_viewport_size(LAPTOP | {"height": 500})
    failed.get_by_role("link").click()
    panel = page.locator("#job")
    expect(panel.locator("pre")).to_contain_text("ValueError")
    assert panel.locator("pre").inner_text().splitlines()[-3:] == [
        "line 60 of a long traceback",
        "epoch 100%",
        "ValueError: the end",
    ]
    assert panel.inner_text().count("ValueError") == 1
    expect(panel).to_be_in_viewport(ratio=0.99)
    page.keyboard.press("End")
    expect(panel.locator("pre")).to_be_in_viewport(ratio=0.99)


def test_a_phone_shows_why_a_job_waits(page):
    page.set_viewport_size(PHONE)
    why = row(page, "huge").locator("[data-heading=Why]")
    expect(why).to_contain_text("Cannot start as things are: needs 9 x v5e-16")
    box = why.bounding_box()
    assert box["width"] > 300 and box["x"] + box["width"] <= PHONE["width"]
    expect(page.locator("#map > svg")).to_be_visible()
    assert too_wide(page) == 0


def test_the_tooltip_follows_its_host_while_the_pointer_rests(cluster, page):
    cluster.apply(job("lone", FOR_EVER, "tpu7x-8"))
    cluster.wait_for_phase("lone", "Running")
    letter = row(page, "lone").locator(".tag").inner_text()
    page.locator("#map .letter", has_text=letter).hover()
    expect(page.locator("#tooltip")).to_contain_text("default/lone")

    cluster.fail("tpu7x-8-0-0")
    expect(page.locator("#tooltip")).to_contain_text("failed: NotReady")
    expect(page.locator("#tooltip")).not_to_contain_text("slice 0")


def test_a_job_that_can_never_fit_shows_the_remedies_that_explain_gives(cluster, page):
    row(page, "huge").get_by_role("link").click()
    steps = json.loads(cluster.sliceway("explain", "huge", "-o", "json").stdout)["remedies"]
    assert any(each["text"].startswith("Add nodes") for each in steps)
    expect(page.locator("#job h3").first).to_have_text("What would let it start")
    expect(page.locator(".remedies li")).to_have_text(
        # The page does not know its reader's namespace, so its commands name the job's.
        [each["text"] + (each["command"] or "").replace("msj huge", "msj huge -n default") for each in steps]
    )


def test_enter_moves_the_focus_to_a_panel_and_escape_moves_it_back(cluster, page):
    link = row(page, "huge").get_by_role("link")
    for _ in range(2):  # the second time, it is already the chosen job
        link.press("Enter")
        expect(page.locator("#job")).to_be_focused()
        page.keyboard.press("Escape")
        expect(link).to_be_focused()
    link.press("Enter")
    page.get_by_role("link", name="Clear").press("Enter")
    expect(link).to_be_focused()

    cluster.kubectl("cordon", "v6e-4-0-0")
    host = page.locator("#trouble").get_by_role("link", name="v6e-4-0-0", include_hidden=True)
    host.evaluate("link => (link.closest('details').open = true)")
    for origin in (host, page.locator("#map")):
        origin.press("Enter")
        expect(page.locator("#domain")).to_be_focused()
        expect(page.locator("#domain")).to_contain_text("cordoned")
        page.keyboard.press("Escape")
        expect(origin).to_be_focused()


@pytest.mark.parametrize(
    ("words", "shown", "hidden"),
    [("waiting", "huge", "noisy"), ("cannot start", "huge", "noisy"), ("finished code 3", "noisy", "huge")],
)
def test_the_filter_matches_what_the_page_shows(page, words, shown, hidden):
    expect(row(page, "noisy")).to_contain_text("Failed")
    page.get_by_role("searchbox").fill(words)
    expect(row(page, hidden)).to_have_count(0)
    expect(row(page, shown)).to_have_count(1)
