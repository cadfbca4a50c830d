"""Each daily command against a dev cluster, as a researcher would use it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.cluster import job, queue
from tests.support.commands import sliceway

pytestmark = pytest.mark.slow

FLEET = "v5e-4=3,v5e-8=1,v5e-16=2"
SAMPLES = Path(__file__).parents[1] / "convert" / "samples"
SCRIPTS = Path(sys.executable).parent
STEPPING = "echo step 1; sleep 1; echo step 2; exec sleep 1000"
HOSTILE = r"printf '\033[2J\033]0;owned\007[bold red]<b>x</b>\n'"
SHOWN = r"\x1b[2J\x1b]0;owned\x07[bold red]<b>x</b>"


@pytest.fixture(autouse=True)
def use_cluster(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))


def submit(*jobs, flags=()):
    return sliceway("submit", "-", *flags, input="\n---\n".join(map(json.dumps, jobs)))


def test_submit_follows_a_job_from_its_compile_to_its_success():
    flags = ("--name", "hello", "--accelerator", "v5e-4", "--image", "x", "--follow")
    compiling = ("--set", "spec.compile.command=[echo, compiled]")
    done = sliceway("submit", *flags, *compiling, "--", "sh", "-c", "printf 'a\\nno newline'")

    assert done.code == 0
    assert done.out.splitlines() == [
        "[compile] compiled",
        "sliceway: attempt 1 starting (rank 0)",
        "a",
        "no newline",
        "sliceway: attempt 1 ended (exit code 0)",
    ]
    assert done.err.splitlines()[-1] == "hello is Succeeded: every worker exited 0"
    assert sliceway("logs", "msj/hello", "--compile").out == "[compile] compiled\n"
    assert sliceway("cancel", "hello").out == "hello has already ended: Succeeded\n"
    assert sliceway("suspend", "hello").code == 1
    again = sliceway("submit", *flags, "--", "true")
    assert (again.code, "already exists" in again.err) == (1, True)


def test_failure_is_shown_as_text_by_every_command_even_after_its_pod_has_gone(cluster):
    crash = f"[ $SLICEWAY_RANK = 1 ] || exec sleep 1000; {HOSTILE}; echo try $SLICEWAY_ATTEMPT; exit 7"
    followed = submit(job("bad", crash, "v5e-8", recovery={"maxRestarts": 1}), flags=["--follow"])
    assert followed.code == 3
    assert "sliceway logs bad --rank 1" in followed.err

    everything = sliceway("logs", "bad", "--rank", "all")
    assert [line for line in everything.out.splitlines() if "try" in line] == ["[1] try 1", "[1] try 2"]
    assert sliceway("logs", "bad", "-r", 1, "--attempt", 1, "--tail", 2).rows[0] == ["try", "1"]
    assert sliceway("logs", "bad", "-r", 1, "--tail", 2).rows[0] == ["try", "2"]
    exact = json.loads(sliceway("logs", "bad", "-r", 1, "-o", "json").out.splitlines()[1])
    assert (exact["rank"], exact["attempt"], exact["text"][:4]) == (1, 1, "\x1b[2J")
    assert "its ranks are 0 to 1" in sliceway("logs", "bad", "-r", 2).err

    cluster.kubectl("delete", "pods", "--all", "--force")
    kept = sliceway("logs", "bad", "-r", 1)
    assert kept.out.splitlines() == [SHOWN, "try 1", SHOWN, "try 2"]
    explained = sliceway("explain", "bad")
    assert "Crash: rank 1 on v5e-8-0-1 exited with code 7" in explained.out
    for done in (followed, everything, kept, explained):
        assert SHOWN in done.out + done.err
        assert not {"\x1b", "\x07"} & set(done.out + done.err)
    for output in ("json", "yaml"):
        printed = sliceway("jobs", "-o", output).out
        assert "\x1b" not in printed
        assert yaml.safe_load(printed)["items"][0]["status"]["firstFailure"]["output"].startswith("\x1b[2J")


def test_follow_goes_on_across_a_replaced_pod_until_the_job_is_cancelled(cluster):
    count = "seq 2000 | sed s/^/$SLICEWAY_ATTEMPT:/; exec sleep 1000"
    argv = [SCRIPTS / "kubectl-sliceway", "submit", "-", "--follow"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=cluster.env, text=True, **pipes) as follower:
        try:
            follower.stdin.write(json.dumps(job("moves", count, "v5e-4")))
            follower.stdin.close()
            lines = []
            for line in follower.stdout:
                lines.append(line.strip())
                if line == "1:2000\n":
                    cluster.fail(cluster.pods("moves")[0]["spec"]["nodeName"])
                elif line == "2:2000\n":
                    assert sliceway("cancel", "moves").out == "moves cancelled\n"
            assert follower.wait() == 4
        finally:
            follower.kill()
    expected = [f"{attempt}:{number}" for attempt in (1, 2) for number in range(1, 2001)]
    assert [line for line in lines if not line.startswith("sliceway:")] == expected


def test_stuck_job_is_explained_and_starts_once_the_job_in_its_way_is_suspended(cluster):
    cluster.apply(queue("small", limit={"v5e": 4}))
    progress = {"logPattern": r"step (\d+)"}
    submit(job("hog", STEPPING, "v5e-4", slices=2, timeLimit="3h", progress=progress))
    cluster.wait_for_phase("hog", "Running")
    cluster.wait_for(lambda: cluster.status("hog").get("step") == 2)
    cluster.fail("v5e-4-2-0")
    cluster.wait_for(lambda: sliceway("fleet", "-o", "json").json["unusableHosts"])
    submit(job("stuck", "true", "v5e-4"), job("capped", "true", "v5e-8", queue="small"))
    for name in ("stuck", "capped"):
        cluster.wait_for_phase(name, "Queued")

    listed = {row[0]: row[1:3] + row[-1:] for row in sliceway("jobs").rows[1:]}
    assert listed == {
        "hog": ["Running", "2xv5e-4", "-"],
        "stuck": ["Queued", "1xv5e-4", "NoRoom"],
        "capped": ["Queued", "1xv5e-8", "OverLimit"],
    }
    why = sliceway("explain", "stuck")
    assert ["default/hog", "Running", "default", "0", "8"] in [row[:5] for row in why.rows]
    assert "Bring back v5e-4-2-0 (failed)" in why.out
    assert 10_000 < sliceway("explain", "stuck", "-o", "json").json["blockers"][0]["secondsLeft"] <= 10_800
    hosts = [each["hosts"] for each in sliceway("explain", "hog", "-o", "json").json["slices"]]
    assert hosts == [["v5e-4-0-0"], ["v5e-4-1-0"]]
    assert ["v5e-4", "3", "3", "12", "8", "0", "4"] in sliceway("fleet").rows

    report = sliceway("goodput", "-A", "-o", "json").json
    by_name = {each["name"]: each for each in report["jobs"]}
    assert report["goodput"] == by_name["hog"]["goodput"]
    assert (by_name["hog"]["chips"], by_name["stuck"]["goodput"]) == (8, None)
    assert sliceway("goodput", "hog").out.startswith("hog: goodput ")

    advice = sliceway("explain", "capped", "-o", "json").json["remedies"][0]["command"]
    path = f"{cluster.dev.kubectl.parent}:{os.environ['PATH']}"
    subprocess.run(advice, shell=True, check=True, env=cluster.env | {"PATH": path})
    cluster.wait_for_phase("capped", "Succeeded")

    assert sliceway("suspend", "hog", "--wait", "-o", "json").json["status"]["phase"] == "Suspended"
    cluster.wait_for_phase("stuck", "Succeeded")
    assert [row[0] for row in sliceway("jobs", "--active").rows] == ["NAME", "hog"]
    assert sliceway("resume", "hog").out == "hog resumed\n"
    cluster.wait_for_phase("hog", "Running")
    assert sliceway("cancel", "hog", "--wait", "-o", "json").json["status"]["phase"] == "Cancelled"


def test_snapshot_simulates_unchanged_and_answers_what_if(cluster, tmp_path):
    cluster.apply(queue("research", quota={"v5e": 8}))
    submit(job("holder", "exec sleep 1000", "v5e-8", queue="research", timeLimit="10h"))
    cluster.wait_for_phase("holder", "Running")
    submit(job("waiter", "true", "v5e-8", checkpoint={"dir": "/saves"}), job("idle", "true", suspend=True))
    submit(job("follower", "true", "v5e-4", after=["holder", "idle"]))
    cluster.wait_for_phase("waiter", "Queued")
    cluster.wait_for_phase("follower", "Queued")

    text = sliceway("snapshot").out
    (scenario := tmp_path / "now.yaml").write_text(text)
    assert "# assumed: `work` is" in text
    assert "# left out: default/idle: it is suspended" in text
    domains = [each["domain"] for each in yaml.safe_load(text)["fleet"]]
    assert sorted(domains) == ["cpu-1", "v5e-16", "v5e-4", "v5e-8"]

    def starts(*flags):
        jobs = sliceway("simulate", scenario, "--json", "--check", *flags).json["jobs"]
        assert {each["phase"] for each in jobs} == {"Succeeded"}
        assert [each["seconds"]["starting"] for each in jobs if each["name"] == "holder"] == [0]
        return {each["name"]: round(each["startedAt"] / 3600) for each in jobs}

    assert starts() == {"holder": 0, "waiter": 8, "follower": 8}
    assert starts("--set", f"fleet.{domains.index('v5e-8')}.count=2")["waiter"] == 0
    scenario.write_text(sliceway("snapshot", "-o", "json").out)
    assert starts() == {"holder": 0, "waiter": 8, "follower": 8}


def test_submitted_jobset_runs_and_its_pods_read_what_they_used_to(cluster):
    assert sliceway("submit", SAMPLES / "jobset.yaml").out == "pretrain submitted\n"
    cluster.wait_for_phase("pretrain", "Succeeded")

    head = cluster.pods("pretrain")[0]["status"]["podIP"]
    said = [line for line in sliceway("logs", "pretrain", "-r", "all").out.splitlines() if "I am" in line]
    assert sorted(said) == [
        f"[{rank}] I am pretrain/slice/{rank // 4}/{rank % 4} of 2, led by {head}:1234" for rank in range(8)
    ]


def test_converted_rayjob_is_accepted_by_the_controller(cluster):
    cluster.kubectl("apply", "-f", "-", input=sliceway("convert", SAMPLES / "rayjob.yaml").out)
    assert cluster.wait_for_phase("tune", "Queued")["reason"] == "DoesNotFit"
    assert "2 x v5e-16" in sliceway("explain", "tune").out


def test_one_bad_job_in_a_file_means_that_none_is_created(cluster):
    done = submit(job("good", "true"), job("typo", "true", pod={"volume": []}))
    assert done.code == 2
    assert 'spec.template: strict decoding error: unknown field "spec.volume"' in done.err
    assert submit(job("good", "true"), flags=["--dry-run"]).code == 0
    assert cluster.items("msj") == []


def test_unknown_job_gets_the_nearest_names_and_names_are_completed(cluster):
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}})
    submit(job("llama", "true", suspend=True))
    submit(job("gemma", "true", suspend=True), flags=["-n", "team"])

    for command in ("explain", "logs", "cancel", "goodput"):
        done = sliceway(command, "lama")
        assert (done.code, done.err) == (
            2,
            "error: no job 'lama' in namespace default; did you mean llama?\n",
        )
    assert "did you mean team/gemma?" in sliceway("resume", "llama", "gemma").err
    assert cluster.get("msj", "llama")["spec"]["suspend"]
    assert sorted(row[:2] for row in sliceway("jobs", "-A").rows[1:]) == [
        ["default", "llama"],
        ["team", "gemma"],
    ]

    asking = {
        "_SLICEWAY_COMPLETE": "complete_bash",
        "COMP_WORDS": "sliceway logs -n team g",
        "COMP_CWORD": "4",
    }
    done = subprocess.run([SCRIPTS / "sliceway"], env=cluster.env | asking, capture_output=True, text=True)
    assert done.stdout == "gemma\n"


def test_user_with_few_rights_is_told_what_is_hidden_or_refused(cluster, tmp_path):
    kubeconfig = cluster.kubeconfig_with(tmp_path / "config", {"token": cluster.token("researcher")})
    as_user = ("--kubeconfig", kubeconfig)
    refused = sliceway("jobs", *as_user)
    assert (refused.code, "cannot list resource" in refused.err) == (1, True)

    cluster.kubectl("create", "role", "jobs", "--verb=get,list,create", "--resource=multislicejobs")
    cluster.kubectl("create", "rolebinding", "jobs", "--role=jobs", "--serviceaccount=default:researcher")
    cluster.wait_for(lambda: sliceway("jobs", *as_user).code == 0)
    assert submit(job("huge", "true", slices=9), flags=as_user).code == 0
    cluster.wait_for_phase("huge", "Queued")
    why = sliceway("explain", "huge", *as_user)
    assert why.out.startswith("huge is Queued: needs 9 x v5e-16")
    assert "you may not list nodes" in why.err
    assert sliceway("snapshot", *as_user).code == 1
