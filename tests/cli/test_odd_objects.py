"""Whatever the API server accepts changes only its own row, in the commands, the gateway and the dashboard.

A healthy job runs, and then the controller is stopped, so that it cannot repair the odd objects.
"""

import base64
import json
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
import zlib

import pytest
import yaml

from sliceway.dashboard.feed import Feed
from sliceway.kube import paths
from sliceway.view.cluster import LiveView
from tests.support.cluster import TIMEOUT, job, pod, priority_class, queue
from tests.support.commands import sliceway
from tests.support.ray_jobs import Gateway

pytestmark = pytest.mark.slow

FLEET = "v5e-4=3"
CLUSTER_OPTIONS = {"hollow": True}
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")

DEEP_LIST = "<a list nested 2,000 deep>"
DEEP_MAPPING = "<a mapping nested 2,000 deep>"
DEEP_FIELDS = {
    "managedFields": [
        {
            "manager": "odd",
            "operation": "Update",
            "apiVersion": "v1",
            "fieldsType": "FieldsV1",
            "fieldsV1": DEEP_MAPPING,
        }
    ]
}
LARGEST = 2**63 - 1
YEAR_0 = "0000-01-01T00:00:00Z"
YEAR_10000 = "9999-12-31T23:59:59-23:00"

# By job: its spec's odd fields, and the cause that must be shown.
ODD_SPECS = {
    "deep": ({"pod": {"x": DEEP_LIST}}, "spec.template: is nested more than 32 levels"),
    "deep-ray": ({"ray": {"runtimeEnv": {"x": DEEP_MAPPING}}}, "runtimeEnv: is nested more than 32 levels"),
    "huge": ({"env": {"X": "x" * 1_400_000}}, "the limit is 524,288"),
    "eternal": ({"timeLimit": "9" * 30 + "w"}, "the limit is 100 years"),
    "pattern": ({"progress": {"logPattern": "(" * 1000}}, "is not a regular expression"),
}
# By job: its forged status, and the cause that must be shown.
ODD_STATUSES = {
    "nan": ({"goodput": "nan"}, "status.goodput"),
    "wordy": ({"goodput": "plenty"}, "status.goodput"),
    "ancient": ({"startedAt": YEAR_0, "finishedAt": YEAR_0}, "status.startedAt"),
    "future": ({"expectedStart": YEAR_10000}, "status.expectedStart"),
    "timeless": ({"attempts": [{"number": 1, "startedAt": YEAR_0}]}, "status.attempts"),
    "negative": ({"startedAt": "2026-01-01T00:00:00Z", "seconds": {"lost": -1, "a": 1}}, "status.seconds"),
    "phase": ({"phase": "x" * 500_000}, "status.phase"),
    "garbled": ({"placement": "1:AAAA"}, "damaged"),
    "newer": ({"placement": "99:AAAA"}, "newer"),
}
ODD_RECORDS = ("record-deep", "record-time", "record-chips")
CAUSES = {
    **{name: cause for name, (_, cause) in (ODD_SPECS | ODD_STATUSES).items()},
    **dict.fromkeys(ODD_RECORDS, "damaged"),
}
# Absurd, but with nothing to point at.
EXTREME = {
    "phase": "Running",
    "message": "\x1b[2J" + "word " * 100_000,
    **dict.fromkeys(("slices", "attempt", "restarts", "step", "memoryStep", "resumeStep"), LARGEST),
    "startedAt": "1970-01-01T00:00:00Z",
    "seconds": {"productive": LARGEST},
    "blockedBy": ["default/deep", "default/future", "nobody"],
    "firstFailure": {"rank": -LARGEST, "output": "\n" * 100_000},
    "attempts": [{"number": -1, "lostSeconds": -LARGEST, "lostSteps": LARGEST}],
    "warnings": [{"reason": "x" * 100_000}],
    "stragglers": [{"host": "$(reboot)", "ratio": 1e308}],
}
# What the controller writes of a job that has twice come back from a fault.
RECOVERED = {
    "phase": "Running",
    "reason": "Running",
    "message": "running on 1 x v5e-4",
    "startedAt": "2026-01-01T00:00:00Z",
    **{"step": 230, "checkpointStep": 200, "memoryStep": 229, "resumeStep": 218, "resumeSource": "Memory"},
    "attempts": [
        {"number": 1, "endedAt": "2026-01-01T00:10:00Z", "lostSeconds": 90, "lostSteps": 30},
        {
            **{"number": 2, "resumeStep": 100, "resumeSource": "Storage"},
            **{"endedAt": "2026-01-01T00:20:00Z", "lostSeconds": 6, "lostSteps": 2},
        },
        {"number": 3, "resumeStep": 218, "resumeSource": "Memory"},
    ],
    "warnings": [{"reason": "SharedCheckpointFolder", "message": "default/twin saves in /saves too"}],
    "stragglers": [{"host": "v5e-4-2-0", "rank": 0, "ratio": 1.42}],
}
MEMORY = {"size": "1Gi", "steps": 1}
EVERY_JOB = {"healthy", "extreme", "recovered", "locked-out", *CAUSES}


def as_json(value):
    text = json.dumps(value).replace(f'"{DEEP_LIST}"', "[" * 2000 + "]" * 2000)
    return text.replace(f'"{DEEP_MAPPING}"', '{"f:a":' * 2000 + "{}" + "}" * 2000).encode()


def forged_records(real):
    """Variations on a real record, in the order of ODD_RECORDS."""
    version, _, packed = real.partition(":")
    deep, time, chips = (json.loads(zlib.decompress(base64.b64decode(packed))) for _ in ODD_RECORDS)
    deep["memory"] = {"x": DEEP_LIST}
    time["memory"]["submitted_at"] = 1e308
    chips["slices"][0][4] = -LARGEST
    return [
        f"{version}:{base64.b64encode(zlib.compress(as_json(each))).decode()}" for each in (deep, time, chips)
    ]


async def add_odd_objects(client):
    async def add_job(name, status=None, **spec):
        await client.create(paths.jobs("default"), as_json(job(name, "true", "v5e-4", **{"ray": {}, **spec})))
        if status:
            await client.patch(paths.jobs("default", name, "status"), {"status": status})

    for name, (spec, _) in ODD_SPECS.items():
        await add_job(name, **spec)
    for name, (status, _) in ODD_STATUSES.items():
        await add_job(name, {"phase": "Running"} | status)
    real = (await client.get(paths.jobs("default", "healthy")))["status"]
    for name, record in zip(ODD_RECORDS, forged_records(real["placement"]), strict=True):
        await add_job(name, real | {"placement": record})
    await add_job("extreme", EXTREME, slices=100_000, priorityClassName="lowest")
    await add_job("recovered", RECOVERED, checkpoint={"memory": MEMORY}, recovery={"standby": True})
    waiting = {"phase": "Queued", "reason": "CheckpointsUnavailable", "message": "cannot list /saves"}
    await add_job("locked-out", waiting, checkpoint={"dir": "/saves", "interval": "1ms", "memory": MEMORY})
    note = {
        "annotations": {"sliceway.dev/ray-submission": '{"id": "nan", "x":' + "[" * 2000 + "]" * 2000 + "}"}
    }
    await client.patch(paths.jobs("default", "nan"), {"metadata": note})

    await client.create(paths.queues(), queue("unknown-family", quota={"x" * 100_000: 1}))
    await client.create(paths.queues(), queue("forged", weight=1e-300))
    await client.patch(paths.queues("forged", "status"), {"status": {"used": {"v5e": -LARGEST}}})
    lowest = priority_class("lowest", -(2**31))
    lowest["metadata"] |= DEEP_FIELDS
    await client.create(paths.priority_classes(), as_json(lowest))
    await client.create(paths.pods("default"), pod("stranger", "true", activeDeadlineSeconds=2**31 - 1))

    chips = {"google.com/tpu": "1e300"}
    conditions = [{"type": "Ready", "status": "x" * 1000, "lastTransitionTime": YEAR_0}]
    node = {"metadata": {"name": "odd"}, "status": {"capacity": chips, "conditions": conditions}}
    await client.create(paths.nodes(), node)
    stored = await client.patch(paths.nodes("v5e-4-1-0"), as_json({"metadata": DEEP_FIELDS}), type=bytes)
    assert b'{"f:a":' * 2000 in stored
    quarantine = {"sliceway.dev/quarantined-until": YEAR_10000}
    await client.patch(paths.nodes("dev-cpu"), {"metadata": {"annotations": quarantine}})
    config = {"metadata": {"name": "sliceway-controller"}, "data": {"config.yaml": "levels: 2026-13-45"}}
    await client.create(paths.resource("v1", "configmaps", "sliceway-system"), config)


def healthy_rows():
    """What the commands say of the healthy job and its chips, apart from the passing of time."""
    listed = next(row for row in sliceway("jobs").rows if row[0] == "healthy")
    explained = sliceway("explain", "healthy", "-o", "json").json
    fleet = sliceway("fleet", "-o", "json").json
    domains = [each for each in fleet["domains"] if each["accelerator"] == "v5e-4"]
    return (
        listed[:6] + listed[7:],
        explained,
        domains,
        [each for each in fleet["queues"] if each["name"] == "team"],
    )


@pytest.fixture(scope="module")
def before(module_cluster):
    """Adds the odd objects, and returns the healthy rows as they were without them."""
    module_cluster.apply(
        queue("team", quota={"v5e": 4}), job("healthy", "true", "v5e-4", queue="team", ray={})
    )
    module_cluster.wait_for_phase("healthy", "Running")
    module_cluster.wait_for(lambda: module_cluster.status("team", "queues.sliceway.dev").get("running"))
    module_cluster.dev.stop("controller")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(module_cluster.kubeconfig))
        rows = healthy_rows()
        module_cluster.with_client(add_odd_objects)
        yield rows


@pytest.fixture(autouse=True)
def nothing_is_logged(before, caplog):
    """A watch logs an object that it cannot handle, with a traceback, and leaves it out."""
    yield
    assert not caplog.get_records("call")


def test_the_healthy_job_and_its_chips_are_shown_as_before(before):
    assert healthy_rows() == before
    assert before[2][0]["jobs"] == ["default/healthy"]


@pytest.mark.parametrize("command", ["jobs", "goodput"])
def test_lists_have_every_job_and_name_each_cause(command):
    done = sliceway(command)

    assert {row[0] for row in done.rows if row} >= EVERY_JOB
    assert max(len(line) for line in done.out.splitlines() if line.startswith("healthy")) < 300
    invalid = {line.split()[2]: line for line in done.err.splitlines() if " is invalid: " in line}
    assert set(invalid) == {f"default/{name}" for name in CAUSES}
    for name, cause in CAUSES.items():
        assert cause in invalid[f"default/{name}"]


def test_lists_print_in_every_format():
    assert {row[0] for row in sliceway("jobs").rows if row[-1] == "Invalid"} == set(CAUSES)
    assert len(sliceway("jobs", "-A", "-o", "wide").rows) == len(EVERY_JOB) + 1
    assert {each["metadata"]["name"] for each in sliceway("jobs", "-o", "json").json["items"]} == EVERY_JOB
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    assert len(yaml.load(sliceway("jobs", "-o", "yaml").out, loader)["items"]) == len(EVERY_JOB)
    report = json.loads(sliceway("goodput", "-o", "json").out, parse_constant=pytest.fail)
    assert len(report["jobs"]) == len(EVERY_JOB)


@pytest.mark.parametrize("name", [*CAUSES, "extreme"])
def test_each_odd_job_can_be_explained_and_looked_at(name):
    why = sliceway("explain", name)

    assert why.code == 0
    assert CAUSES.get(name, "sliceway drain '$(reboot)'") in why.out
    assert "\x1b" not in why.out
    assert CAUSES.get(name, "") in sliceway("explain", name, "-o", "json").json.get("problem", "")
    assert sliceway("goodput", name).code == 0
    assert sliceway("logs", name).code == 0


def test_odd_nodes_queues_and_configuration_are_named():
    fleet = sliceway("fleet", "-o", "json").json

    assert [each["name"] for each in fleet["unknownNodes"]] == ["odd"]
    assert [(each["name"], each["health"]) for each in fleet["unusableHosts"]] == [("dev-cpu", "quarantined")]
    assert [each["name"] for each in fleet["queues"] if "problem" in each] == ["forged", "unknown-family"]
    assert "only built-in accelerators are known" in fleet["warnings"][0]
    printed = sliceway("fleet").out.splitlines()
    assert max(len(line) for line in printed if line.startswith("team")) < 100

    doctor = json.loads(sliceway("doctor", "-o", "json").out)
    assert [each["name"] for each in doctor["unknownNodes"]] == ["odd"]
    assert [each["hosts"]["healthy"] for each in doctor["fleet"] if each["family"] == "v5e"] == [3]
    for node in ("odd", "v5e-4-1-0"):
        assert sliceway("drain", node).out == f"node/{node} is draining\n"
        assert sliceway("drain", node, "--undo").out == f"node/{node} is no longer draining\n"


def test_a_snapshot_leaves_out_what_is_invalid_and_carries_memory_and_standby(tmp_path):
    text = sliceway("snapshot").out
    (scenario := tmp_path / "now.yaml").write_text(text)

    specs = {each["name"]: each["spec"] for each in yaml.safe_load(text)["jobs"]}
    assert set(specs) == EVERY_JOB - set(CAUSES)
    assert all(f"# left out: default/{name}: " in text for name in CAUSES)
    assert specs["recovered"]["checkpoint"] == {"memory": MEMORY}
    assert specs["recovered"]["recovery"] == {"standby": True}
    assert specs["locked-out"]["checkpoint"] == {"interval": "1s", "memory": MEMORY}
    simulated = sliceway("simulate", scenario, "--json", "--set", "duration=10m").json["jobs"]
    assert {each["name"] for each in simulated} == set(specs)


def test_commands_say_where_each_attempt_resumed_from_and_what_it_lost():
    why = " ".join(sliceway("explain", "recovered").out.split())
    for fact in (
        "Step 230; last checkpoint: 200; in memory: 229 Resumed from step 218 (Memory)",
        "SharedCheckpointFolder: default/twin saves in /saves too",
        "v5e-4-2-0 0 1.42x",
        "1 - - - 1m30s (30 steps)",
        "2 - 100 (Storage) - 6s (2 steps)",
        "a checkpoint.dir of its own",
        "sliceway drain v5e-4-2-0",
    ):
        assert fact in why

    listed = sliceway("jobs", "-o", "wide")
    assert "default 200 229 218 (Memory) 6s (2 steps)" in " ".join(listed.out.split())
    assert "default/recovered: SharedCheckpointFolder, 1 straggler" in listed.err
    attempts = sliceway("goodput", "recovered", "-o", "json").json["jobs"][0]["attempts"]
    assert [(each["resumeSource"], each["lostSteps"]) for each in attempts] == [
        (None, 30),
        ("Storage", 2),
        ("Memory", None),
    ]
    assert "1 Memory, 1 Storage" in sliceway("goodput").out
    assert "Make /saves readable from the job's pods" in sliceway("explain", "locked-out").out


def test_a_running_job_is_shown_in_the_queue_that_is_charged_for_it(module_cluster):
    module_cluster.patch("msj", "healthy", {"spec": {"queue": "elsewhere"}})
    try:
        listed = next(row for row in sliceway("jobs", "-o", "wide").rows if row[0] == "healthy")
        why = sliceway("explain", "healthy").out
        accounted = sliceway("goodput", "healthy", "-o", "json").json["jobs"][0]
        simulated = sliceway("snapshot", "-o", "json").json["jobs"][0]
    finally:
        module_cluster.patch("msj", "healthy", {"spec": {"queue": "team"}})

    assert listed[8] == accounted["queue"] == simulated["spec"]["queue"] == "team"
    assert "team, which uses 4 v5e chips (quota 4, no limit); its spec now names elsewhere" in why


def test_the_dashboards_feed_has_every_job_and_stays_small(module_cluster):
    async def first_update(client):
        return Feed(await LiveView.open(client), client.server).update({})[0]

    line = module_cluster.with_client(first_update)

    sent = json.loads(line)["set"]
    problems = {name: sent[f"job:default/{name}"]["problem"] for name in EVERY_JOB}
    assert {name for name, problem in problems.items() if problem} == set(CAUSES)
    assert [each["name"] for each in sent["queues"] if each["problem"]] == ["forged", "unknown-family"]
    assert [each["name"] for each in sent["queues"] if each["families"]] == ["team"]
    assert len(line) < 300_000


def test_the_dashboards_page_draws_every_job(module_cluster):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright, from the dev extra")
    if CHROMIUM is None:
        pytest.skip("needs Chromium on PATH")
    command = [sys.executable, "-m", "sliceway", "dashboard"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with playwright.sync_playwright() as driver:
                browser = driver.chromium.launch(
                    executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
                )
                page = browser.new_page(viewport={"width": 1300, "height": 900})
                faults = []
                page.on("pageerror", lambda error: faults.append(error))
                address = server.stdout.readline().strip()
                for name, words in [*CAUSES.items(), ("extreme", "Straggler"), ("recovered", "in memory")]:
                    page.goto(f"{address}&job=default/{name}")
                    for text in (f"default/{name}", words):
                        playwright.expect(page.locator("#job")).to_contain_text(text, timeout=1000 * TIMEOUT)
                assert page.locator("#jobs tbody tr").count() == len(EVERY_JOB)
                assert page.locator("#jobs .flag").count() == len(CAUSES) + 2
                attempts = page.locator("#job .attempts li").all_text_contents()
        finally:
            server.terminate()
    assert not faults
    assert "from step 218 in memory" in attempts[0]
    assert "from step 100 in storage · lost 6s, 2 steps" in attempts[1]


def test_the_gateway_lists_every_job_and_can_delete_one_that_has_no_status(module_cluster, tmp_path):
    template = {"template": {"spec": {"containers": [{"name": "main", "image": "unused"}]}}}
    with Gateway(module_cluster, tmp_path, template) as gateway:

        def ask(path, method="GET", body=None):
            headers = {"Authorization": f"Bearer {gateway.admin.token}"}
            request = urllib.request.Request(
                f"{gateway.admin.address}/api/jobs/{path}", body, headers, method=method
            )
            with urllib.request.urlopen(request, timeout=TIMEOUT) as reply:
                return json.load(reply)

        listed = {each["submission_id"]: each for each in ask("")}
        assert set(listed) == EVERY_JOB
        assert (listed["healthy"]["status"], listed["deep-ray"]["status"]) == ("RUNNING", "FAILED")
        for name, cause in CAUSES.items():
            assert cause in ask(name)["message"]
            assert ask(f"{name}/logs") == {"logs": ""}
        assert ask("ancient/stop", "POST") == {"stopped": True}
        assert ask("deep-ray", "DELETE") == {"deleted": True}
        assert module_cluster.kubectl("get", "msj", "deep-ray", check=False).returncode == 1

        deep = {"entrypoint": "true", "metadata": {"accelerator": "v5e-4"}, "runtime_env": {"x": DEEP_LIST}}
        with pytest.raises(urllib.error.HTTPError) as refused:
            ask("", "POST", as_json(deep))
        assert (refused.value.status, b"nested more than" in refused.value.read()) == (400, True)


def test_every_odd_job_can_be_cancelled_and_deleted(module_cluster):
    """This comes last, since it removes them."""
    names = sorted({row[0] for row in sliceway("jobs").rows[1:]} - {"healthy"})

    cancelled = sliceway("cancel", *names, "-o", "json").json["items"]
    assert [each["spec"]["cancel"] for each in cancelled] == [True] * len(names)
    assert sliceway("cancel", "huge", "--wait").code == 0
    module_cluster.kubectl("delete", "msj", *names)
    assert [row[0] for row in sliceway("jobs").rows[1:]] == ["healthy"]
