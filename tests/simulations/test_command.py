"""`sliceway simulate` as users run it."""

import csv
import json
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sliceway.devcluster.switches import OFFLINE, make_home
from tests.support.scenarios import job, pools, write_scenario

pytestmark = pytest.mark.slow

SIMULATE = [str(Path(sys.executable).with_name("sliceway")), "simulate"]
ISOLATED = str(Path(__file__).parents[2] / "scripts" / "isolated")
HOSTILE = "[red]</script><img src=x onerror=document.title=7*191>\x1b[2J\u00e9"


@pytest.fixture
def scenario(tmp_path: Path) -> str:
    jobs = [job(name, "9h", slices=2, checkpoint={"interval": "10m"}) for name in ("a", HOSTILE)]
    return str(write_scenario(tmp_path, fleet=pools(3), jobs=jobs, failures={"perThousandHostDays": 500}))


def simulate(*arguments: object, code: int = 0, **variables: str) -> subprocess.CompletedProcess[str]:
    command = [*SIMULATE, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **variables})
    assert done.returncode == code, done.stderr
    return done


def test_a_seed_gives_the_same_bytes_with_the_promised_keys(scenario: str) -> None:
    first, again = (simulate(scenario, "--json", PYTHONHASHSEED=each).stdout for each in "12")

    result = json.loads(first)
    assert first == again
    assert json.loads(simulate(scenario, "--json", "--seed", 2).stdout)["jobs"] != result["jobs"]
    assert result["version"] == 1
    assert result["fleet"].keys() >= {"chips", "hosts", "faults", "utilization", "productiveChipHours"}
    assert result["queues"][0].keys() >= {"name", "chipHours", "medianWait", "p95Wait"}
    times, counts = (
        {"submittedAt", "startedAt", "finishedAt", "seconds"},
        {"restarts", "preemptions", "goodput"},
    )
    assert result["jobs"][0].keys() >= {"name", "phase", "message", *times, *counts}
    assert result["costs"]["podStart"] == 60


def test_the_summary_shows_names_as_text_in_any_locale(scenario: str) -> None:
    summary = simulate(scenario, "--check", PYTHONIOENCODING="ascii", COLUMNS="200").stdout

    assert "[red]</script>" in summary
    assert "\x1b" not in summary
    assert "Assumed costs: detect 10s" in summary


def test_a_terminal_gets_a_progress_bar_that_stays_out_of_the_json(scenario: str) -> None:
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}

    done = subprocess.run(
        [*SIMULATE, scenario, "--json"], stdout=subprocess.PIPE, stderr=theirs, env=environment
    )
    os.close(theirs)

    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert re.search(rb"sliceway.*\d+%", terminal.read(65536))
    assert json.loads(done.stdout)["version"] == 1


def test_the_bundled_scenarios_are_listed() -> None:
    names = [line.split()[0] for line in simulate("--list").stdout.splitlines()]

    assert names == ["llama3", "prime-day", "rainier", "shared-cluster", "tpu-v5e-50k", "tpu-v5e-50k-memory"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lama3"], "bundled scenarios: llama3"),
        (["llama3", "--policy", "kueue"], "the policies are sliceway, baseline, baseline-tuned"),
        (["llama3", "--report", "/no/such/folder/r.html"], "cannot be written"),
        (["llama3", "--sweep", "failures.repair=1h,soon"], "'soon' is not a duration"),
    ],
)
def test_bad_input_exits_2_with_one_message(arguments: list[str], message: str) -> None:
    done = simulate(*arguments, code=2)

    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_the_report_draws_its_charts_without_a_network(scenario: str, tmp_path: Path) -> None:
    runs = json.loads(simulate(scenario, "--compare", "--json", "--report", tmp_path / "r.html").stdout)[
        "runs"
    ]

    assert [each["policy"] for each in runs] == ["sliceway", "baseline", "baseline-tuned"]
    assert "<img src=x" not in (tmp_path / "r.html").read_text(encoding="utf-8")
    if not (browser := shutil.which("chromium")):
        pytest.skip("drawing the page needs chromium")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    command = [
        ISOLATED,
        browser,
        *flags,
        f"--user-data-dir={tmp_path}/browser",
        (tmp_path / "r.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert page.count('class="js-plotly-plot"') == 5
    assert re.search(r"<text[^>]*>\[red\]&lt;/scri", page)
    assert "<title>1337" not in page


SWEEP = [
    "--sweep",
    "failures.repair=1m,2h",
    "--sweep",
    "costs=none,{detect: 1m, restore: 0s}",
    "--seeds",
    "3",
]


def test_a_sweep_gives_a_table_a_csv_and_a_chart(scenario: str, tmp_path: Path) -> None:
    table = simulate(
        scenario, *SWEEP, "--csv", tmp_path / "s.csv", "--report", tmp_path / "s.html", COLUMNS="200"
    ).stdout

    rows = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    assert [(row["failures.repair"], row["assumed.detect"]) for row in rows] == [
        ("1m", "0.0"),
        ("1m", "60.0"),
        ("2h", "0.0"),
        ("2h", "60.0"),
    ]
    assert f"{float(rows[0]['goodput']):.2%} \u00b1{float(rows[0]['goodputCi95']):.2%}" in table
    page = (tmp_path / "s.html").read_text(encoding="utf-8").rpartition("<main>")[2]
    best = max(rows, key=lambda row: float(row["goodput"]))
    assert f"with failures.repair={best['failures.repair']} and costs=none has the best goodput" in page
    assert '"error_y"' in page


# Runs the command in its arguments against a new cluster of two nodes.
ON_TWO_RAY_NODES = """
import subprocess, sys
from ray.cluster_utils import Cluster

cluster = Cluster()
try:
    cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=80 * 2**20)
    cluster.add_node(num_cpus=1, object_store_memory=80 * 2**20)
    sys.exit(subprocess.run([*sys.argv[1:], "--ray-address", cluster.address]).returncode)
finally:
    cluster.shutdown()
"""


def test_ray_is_told_to_report_nothing_before_a_sweep_joins_it() -> None:
    pytest.importorskip("ray", reason="needs the ray extra")
    script = (
        "import os, ray, sys\n"
        "from sliceway.simulations.sweep.parallel import map_on_ray\n"
        "names = ['RAY_USAGE_STATS_ENABLED', 'RAY_USAGE_STATS_REPORT_URL']\n"
        "ray.init = lambda **_: sys.exit(print(*map(os.environ.get, names)))\n"
        "next(map_on_ray(abs, [1], 'local'))\n"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_USAGE_")}

    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)

    assert done.stdout == "0 none\n", done.stderr


def test_a_sweep_gives_the_same_results_on_a_ray_cluster(scenario: str, tmp_path: Path) -> None:
    pytest.importorskip("ray", reason="needs the ray extra")
    switches = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "disabled"}
    environment = {**os.environ, **OFFLINE, **switches, "HOME": str(make_home(tmp_path / "home"))}
    command = [ISOLATED, sys.executable, "-c", ON_TWO_RAY_NODES, *SIMULATE, scenario, *SWEEP, "--json"]

    on_ray = subprocess.run(command, capture_output=True, text=True, env=environment)

    assert on_ray.returncode == 0, on_ray.stderr
    assert on_ray.stdout == simulate(scenario, *SWEEP, "--json").stdout
