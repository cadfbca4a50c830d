"""The report in Chromium, as a phone with a dark theme shows it."""

import re

import pytest

from sliceway.simulations.engine.baselines import PROFILES
from sliceway.simulations.report.html import run_report
from sliceway.simulations.results.history import History
from tests.support.browser import PHONE, chromium, expect, tab, too_wide
from tests.support.scenarios import job, pools, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    jobs = [
        job(name, "9h", slices=2, checkpoint={"interval": "10m"}) for name in ("a", "a-long-name-" * 4 + "b")
    ]
    scenario = {"fleet": pools(3), "jobs": jobs, "failures": {"perThousandHostDays": 500}}
    runs = [(run(folder, policy, history := History(), **scenario), history) for policy in PROFILES]
    (folder / "report.html").write_text(run_report(runs), encoding="utf-8")
    phone = {"viewport": PHONE, "has_touch": True, "color_scheme": "dark"}
    with chromium() as browser, tab(browser, "file:", **phone) as opened:
        opened.goto((folder / "report.html").as_uri())
        expect(opened.locator(".js-plotly-plot")).to_have_count(5)
        yield opened


def test_it_opens_with_the_better_policy_and_says_what_the_words_mean(page):
    expect(page.locator("section p").first).to_have_text(re.compile("has the best goodput.*because"))
    expect(page.locator("#verdict")).to_be_in_viewport(ratio=1)
    expect(page.locator("#terms dt")).to_have_text(["goodput", "utilization", *PROFILES])


def test_each_chart_names_its_policies(page):
    every = ", ".join(PROFILES)
    expect(page.locator("section:has(.js-plotly-plot) h2")).to_have_text(
        [
            f"Lost time, by cause {every}",
            "Timeline sliceway",
            f"Utilization {every}",
            "Jobs over time sliceway",
            "Waits sliceway",
        ]
    )


def test_it_fits_a_phone(page):
    assert too_wide(page) == 0
    for name in ("Outcome", "Where the rest of jobs' time went"):
        box = page.get_by_role("table", name=name).bounding_box()
        assert box["x"] + box["width"] <= PHONE["width"]
    assert min(plot.bounding_box()["width"] for plot in page.locator(".nsewdrag").all()) > 150


def test_the_charts_follow_the_theme(page):
    for scheme, paper, ink in (
        ("light", "rgb(255, 255, 255)", "rgb(28, 36, 48)"),
        ("dark", "rgb(25, 29, 37)", "rgb(230, 233, 239)"),
    ):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator(".main-svg").first).to_have_css("background-color", paper)
        expect(page.locator(".xtick text").first).to_have_css("fill", ink)


def test_a_swipe_over_a_chart_scrolls_the_page(page):
    plot = page.locator(".nsewdrag").nth(2)
    plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    box, before = plot.bounding_box(), page.evaluate("scrollY")
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    touch = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 10]):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - 20 * step}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    page.wait_for_function(f"() => scrollY > {before + 100}")
