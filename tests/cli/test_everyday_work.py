"""Logs that outlive pods, code shipped from a folder, and a shell in a worker, on a dev cluster."""

import hashlib
import json
import os
import random
import select
import shutil
import subprocess
import sys
import termios

import pytest

from tests.support.cluster import job, wait_for
from tests.support.commands import sliceway

pytestmark = pytest.mark.slow

FLEET = "v5e-8=2"


@pytest.fixture(autouse=True)
def use_cluster(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))


def said(*arguments):
    """The program's own lines."""
    done = sliceway("logs", *arguments)
    return [line for line in done.out.splitlines() if "sliceway: " not in line]


def test_logs_outlive_a_failed_host_a_suspension_and_the_job_itself(cluster, tmp_path):
    script = "echo rank $SLICEWAY_RANK try $SLICEWAY_ATTEMPT; exec sleep 1000"
    cluster.apply(job("kept", script, "v5e-8", logs={"dir": str(tmp_path)}))
    cluster.wait_for(lambda: sum("try 1" in each.read_text() for each in tmp_path.rglob("*.log")) == 2)
    assert said("kept") == ["rank 0 try 1"]

    cluster.fail(cluster.pods("kept")[0]["spec"]["nodeName"])
    cluster.wait_for(lambda: said("kept") == ["rank 0 try 1", "rank 0 try 2"])
    cluster.wait_for(lambda: said("kept", "-r", 1) == ["rank 1 try 1", "rank 1 try 2"])
    assert said("kept", "--tail", 1) == ["rank 0 try 2"]

    sliceway("suspend", "kept")
    cluster.wait_for(
        lambda: sliceway("logs", "kept", "--tail", 1).out.startswith("sliceway: attempt 2 ended")
    )
    cluster.wait_for(lambda: all(each["metadata"].get("deletionTimestamp") for each in cluster.pods("kept")))
    assert sorted(said("kept", "-r", "all", "--attempt", 1)) == ["[0] rank 0 try 1", "[1] rank 1 try 1"]
    exact = json.loads(sliceway("logs", "kept", "-o", "json").out.splitlines()[1])
    assert (exact["rank"], exact["attempt"], exact["text"]) == (0, 1, "rank 0 try 1")

    cluster.kubectl("delete", "msj", "kept")
    assert sliceway("logs", "kept").code == 2
    assert said("kept", "--dir", tmp_path) == ["rank 0 try 1", "rank 0 try 2"]
    assert "no logs in" in sliceway("logs", "other", "--dir", tmp_path).err


def test_logs_says_where_output_is_that_it_cannot_reach(cluster):
    volumes = [{"name": "shared", "persistentVolumeClaim": {"claimName": "team"}}]
    manifest = job("far", "echo hello", "v5e-8", pod={"volumes": volumes}, logs={"dir": "/mnt/team/logs"})
    mounts = [{"name": "shared", "mountPath": "/mnt/team"}]
    manifest["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] = mounts
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "team"}
    cluster.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})
    cluster.apply(manifest)
    cluster.wait_for_phase("far", "Succeeded")
    cluster.kubectl("delete", "pods", "--all")

    done = sliceway("logs", "far")
    assert done.out == ""
    assert "/mnt/team/logs/v1/default/far/" in done.err
    assert "PersistentVolumeClaim team, under /logs" in done.err
    assert said("far", "--dir", cluster.dev.dir / "state/claims/default/team/logs") == ["hello"]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"logs": {"dir": "logs"}}, "must be an absolute path"),
        ({"logs": {"dir": "http://host/logs"}}, "must be an absolute path"),
        ({"logs": {"dir": "/logs", "maxSize": "1Ki"}}, "maxSize"),
        ({"logs": {"dir": "/logs"}, "agent": "Disabled"}, "logs needs agent: Enabled"),
    ],
)
def test_bad_logs_are_refused_by_submit_and_by_the_server(cluster, fields, problem):
    manifest = job("bad", "true", "v5e-8", **fields)
    assert problem in sliceway("submit", "-", input=json.dumps(manifest)).err
    assert problem in cluster.apply(manifest, check=False).stderr


PROGRAM = """
import hashlib, os, pathlib, sys, time
from package import greeting

files = sorted(path.name for path in pathlib.Path().iterdir())
digest = hashlib.sha256(pathlib.Path("weights").read_bytes()).hexdigest()
print(greeting.TEXT, os.environ.get("SLICEWAY_ATTEMPT", "compile"), *files, digest, flush=True)
if os.environ.get("SLICEWAY_ATTEMPT") == "1" and os.environ["SLICEWAY_RANK"] == "0":
    sys.exit(1)
time.sleep(int(sys.argv[1]))
"""


@pytest.fixture
def code(tmp_path):
    (folder := tmp_path / "code/package").mkdir(parents=True)
    (folder / "greeting.py").write_text("TEXT = 'hello'")
    files = {"train.py": PROGRAM, ".gitignore": ".env\n", ".env": "PASSWORD=x"}
    for name, text in files.items():
        (folder.parent / name).write_text(text)
    (folder.parent / "weights").write_bytes(random.Random(0).randbytes(2_500_000))
    return folder.parent


def uploaded(cluster):
    names = cluster.kubectl("get", "secrets", "--field-selector=type=sliceway.dev/workdir", "-o=name")
    return names.stdout.split()


def test_shipped_code_reaches_the_compile_pod_a_restart_and_new_pods(cluster, code):
    manifest = job("shipped", ["python", "train.py", 1000], "v5e-8")
    manifest["spec"]["compile"] = {"command": ["python", "train.py", "0"]}
    assert sliceway("submit", "-", "--workdir", code, input=json.dumps(manifest)).code == 0
    digest = hashlib.sha256((code / "weights").read_bytes()).hexdigest()
    shutil.rmtree(code)

    def has_run(attempt, *flags):
        line = f"hello {attempt} .gitignore package train.py weights {digest}"
        cluster.wait_for(lambda: line in sliceway("logs", "shipped", *flags).out, what=f"attempt {attempt}")

    has_run("compile", "--compile")
    has_run(2)
    cluster.apply(manifest)  # which says nothing of the code
    before = cluster.uids("shipped")
    cluster.fail(cluster.pods("shipped")[-1]["spec"]["nodeName"])
    has_run(3, "-r", 1)
    assert cluster.uids("shipped")[-1] not in before


def test_one_upload_serves_a_sweep_and_a_copy_and_goes_with_the_last_of_them(cluster, code):
    cluster.wait_for(lambda: not uploaded(cluster))
    flags = ("--name", "sweep", "--accelerator", "v5e-8", "--image", "x", "--set", "spec.suspend=true")
    assert sliceway("submit", *flags, "--workdir", code, "--dry-run", "--", "ls").code == 0
    assert not uploaded(cluster)
    assert sliceway("submit", *flags, "--workdir", code, "--array", "0-1", "--", "ls").code == 0
    secrets = uploaded(cluster)
    assert len(secrets) == 4  # three pieces, and their owner

    original = json.dumps(cluster.get("msj", "sweep-1"))
    assert sliceway("submit", "-", "--name", "copy", input=original).code == 0
    cluster.kubectl("delete", "msj", "sweep-0", "sweep-1")

    def owners():
        return [each["name"] for each in cluster.get(*secrets[0].split("/"))["metadata"]["ownerReferences"]]

    cluster.wait_for(lambda: owners() == ["copy"])
    sliceway("resume", "copy")
    cluster.wait_for_phase("copy", "Succeeded")
    assert "train.py" in said("copy")
    cluster.kubectl("delete", "msj", "copy")
    cluster.wait_for(lambda: not uploaded(cluster))
    assert "submit it with --workdir" in sliceway("submit", "-", input=original).err


def test_upload_that_is_refused_half_way_leaves_neither_job_nor_secrets(cluster, code):
    cluster.wait_for(lambda: not uploaded(cluster))
    cluster.set_quota("few", {"secrets": "2"})
    manifest = job("refused", "true", "v5e-8")
    done = sliceway("submit", "-", "--workdir", code, input=json.dumps(manifest))
    assert (done.code, "cannot keep the job's code" in done.err, "exceeded quota" in done.err) == (
        1,
        True,
        True,
    )
    assert not cluster.items("msj")
    cluster.wait_for(lambda: not uploaded(cluster))

    manifest["spec"]["checkpoint"] = {"dir": "out"}
    done = sliceway("submit", "-", "--workdir", code, input=json.dumps(manifest))
    assert "checkpoint.dir: with --workdir it must be an absolute path" in done.err


def test_exec_runs_in_that_ranks_container_with_its_input_output_and_exit_code(cluster, code, tmp_path):
    manifest = job("busy", "sleep 1000", "v5e-8", slices=2)
    assert sliceway("submit", "-", "--workdir", code, input=json.dumps(manifest)).code == 0
    cluster.wait_for_phase("busy", "Running")
    cluster.wait_for(lambda: [each["status"]["phase"] for each in cluster.pods("busy")] == ["Running"] * 4)
    pod = cluster.pods("busy")[3]["metadata"]["name"]

    def run(*arguments, **options):
        done = cluster.sliceway("exec", "busy", *arguments, check=False, **options)
        return done.returncode, done.stdout, done.stderr

    script = 'echo $HOSTNAME $SLICEWAY_RANK "$0"; wc -c; ls /sliceway-workdir/package >&2; exit 5'
    done = run("-r", 3, "--", "sh", "-c", script, "a&b $(c)", input="x" * 300_000)
    assert done == (5, f"{pod} 3 a&b $(c)\n300000\n", "greeting.py\n")
    assert cluster.kubectl("exec", "-i", pod, "--", "cat", "-", "package/greeting.py", input="#").stdout == (
        "#TEXT = 'hello'"
    )
    assert run("--", "no-such-program")[0] == 127
    assert "its ranks are 0 to 3" in sliceway("exec", "busy", "-r", 4).err
    assert cluster.status("busy")["attempt"] == 1

    viewer = cluster.job_reader("viewer", tmp_path)
    cluster.kubectl("create", "role", "looks", "--verb=get,list", "--resource=multislicejobs,pods")
    cluster.kubectl("create", "rolebinding", "looks", "--role=looks", "--serviceaccount=default:viewer")
    cluster.wait_for(lambda: "/exec: 403 Forbidden" in sliceway("exec", "busy", "--kubeconfig", viewer).err)

    sliceway("suspend", "busy", "--wait")
    cluster.wait_for(lambda: not cluster.pods("busy"))
    assert "rank 0 has no running pod. busy is Suspended" in sliceway("exec", "busy").err


def test_exec_on_a_terminal_gives_a_shell_in_which_ctrl_c_ends_only_the_command(cluster):
    cluster.apply(job("busy", "sleep 1000", "v5e-8"))
    cluster.wait_for_phase("busy", "Running")
    cluster.wait_for(lambda: cluster.pods("busy")[0]["status"]["phase"] == "Running")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (33, 101))
    settings, screen = termios.tcgetattr(theirs), bytearray()

    def enter(keys, answer):
        def is_shown():
            while select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 4096))
            return answer in screen

        os.write(ours, keys)
        wait_for(is_shown, what=repr(answer), explain=screen.decode)

    command = [sys.executable, "-m", "sliceway", "exec", "busy"]
    shell = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=cluster.env)
    try:
        wait_for(lambda: termios.tcgetattr(theirs) != settings)
        enter(b"stty size\n", b"33 101")
        enter(b"sh -c 'echo $((6 * 7)) sleeps; exec sleep 1000'\n", b"42 sleeps")
        enter(b"\x03", b"^C")
        enter(b"echo ended with $?\n", b"ended with 130")
        os.write(ours, b"exit 4\n")
        assert shell.wait(60) == 4
        assert termios.tcgetattr(theirs) == settings
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)
