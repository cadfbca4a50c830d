"""`--contexts` and `move`, with two real API servers that share a checkpoint folder."""

import importlib.util
import itertools
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
import yaml

from sliceway.api import move as notes
from sliceway.devcluster.cluster import DevCluster
from sliceway.kube.client import Client
from tests.support.cluster import Cluster, job, priority_class
from tests.support.commands import sliceway
from tests.support.training import Training

pytestmark = pytest.mark.slow

FLEETS = {"east": "v5e-4=2", "west": "v5e-4=2,v5e-8=1"}


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    with ExitStack() as stack:
        folder = tmp_path_factory.mktemp("clusters")
        found = [Cluster(stack.enter_context(DevCluster.up(folder / name, FLEETS[name]))) for name in FLEETS]
        for each in found:
            each.remember_nodes()
        yield found


@pytest.fixture(autouse=True)
def use_both(clusters, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(each.kubeconfig) for each in clusters))
    yield
    for each in clusters:
        each.reset()


@pytest.fixture
def silent_contexts(monkeypatch, tmp_path):
    """Adds `down`, which refuses connections, `hung`, which never answers, and `expired`, with no login."""
    with socket.socket() as down, socket.create_server(("127.0.0.1", 0)) as hung:
        down.bind(("127.0.0.1", 0))
        ports = {"down": down.getsockname()[1], "hung": hung.getsockname()[1]}
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}
        config = {
            "clusters": [
                {"name": n, "cluster": {"server": f"https://127.0.0.1:{p}"}} for n, p in ports.items()
            ],
            "contexts": [{"name": n, "context": {"cluster": n, "user": "east"}} for n in ports],
            "users": [{"name": "expired", "user": {"exec": plugin}}],
        }
        config["contexts"].append({"name": "expired", "context": {"cluster": "down", "user": "expired"}})
        (tmp_path / "silent").write_text(yaml.safe_dump(config))
        monkeypatch.setenv("KUBECONFIG", f"{os.environ['KUBECONFIG']}{os.pathsep}{tmp_path / 'silent'}")
        monkeypatch.setattr("sliceway.cli.clusters.contexts.FIRST_REPLY_SECONDS", 3)
        yield


def sleeper(name, accelerator="v5e-4", **spec):
    return job(name, "exec sleep 1000", accelerator, **spec)


def submit(manifest, *flags, contexts="east,west"):
    return sliceway("submit", "-", "--contexts", contexts, *flags, input=json.dumps(manifest))


def move(name, source, destination):
    return sliceway("move", name, "--context", source, "--to", destination)


def test_a_job_goes_where_it_would_start_first(clusters):
    east, west = clusters
    east.apply(sleeper("long", slices=2, timeLimit="3h"))
    east.wait_for_phase("long", "Running")

    done = submit(sleeper("short", slices=2, timeLimit="1h"))
    assert done.out == "short submitted to context west\n"
    assert re.search(r"^east: would start in (3h|2h5\dm).*in use at the same priority", done.err, re.M)
    assert "west: would start now on 2 slices" in done.err
    west.wait_for_phase("short", "Running")

    # Both are full now. The jobs that wait count too.
    assert "Choosing west" in submit(sleeper("second", slices=2, timeLimit="4h")).err
    west.wait_for_phase("second", "Queued")
    done = submit(sleeper("third", slices=2), "--dry-run")
    assert re.search(r"^west: would start in (5h|4h5\dm)", done.err, re.M)
    assert "Choosing east" in done.err
    assert east.get("msj", "third") is None

    west.apply(priority_class("high", 100))
    done = submit(sleeper("urgent", slices=2, priorityClassName="high"), "--dry-run")
    assert "east: cannot start: the PriorityClass" in done.err
    assert "west: would start now on 2 slices, taking chips from default/short" in done.err
    assert "Choosing west: the job can start only there" in submit(sleeper("large", "v5e-8"), "--dry-run").err

    again = submit(sleeper("long"))
    assert (again.code, "context east: a job named long already exists" in again.err) == (1, True)
    assert submit(sleeper("huge", "v5e-256")).code == 1
    assert submit(sleeper("odd", "v5e-5")).code == 2
    assert [len(each.items("msj")) for each in clusters] == [1, 2]


def test_a_job_goes_to_the_cluster_that_has_the_job_it_comes_after(clusters):
    clusters[1].apply(sleeper("first"))

    done = submit(sleeper("second", after=["first"]))

    assert done.out == "second submitted to context west\n"
    assert "east: cannot start: it comes after default/first" in done.err
    assert submit(sleeper("third", after=["nowhere"])).code == 1


def test_listings_span_clusters_and_name_those_that_do_not_answer(clusters, silent_contexts):
    for cluster, name in zip(clusters, ("one", "two"), strict=True):
        cluster.apply(sleeper(name, suspend=True))

    listed = sliceway("jobs", "--contexts", "east,hung,down,expired,west")
    assert [row[:2] for row in listed.rows] == [["CONTEXT", "NAME"], ["east", "one"], ["west", "two"]]
    assert re.search("context hung is left out: .* did not answer", listed.err)
    assert "context down is left out: cannot reach" in listed.err
    assert re.search("context expired is left out: .* gave no credentials", listed.err)

    data = sliceway("jobs", "--contexts", "down,west", "-o", "json").json
    assert [(each["context"], each["metadata"]["name"]) for each in data["items"]] == [("west", "two")]
    assert [each["context"] for each in data["unreachable"]] == ["down"]
    fleets = sliceway("fleet", "--contexts", "east,down,west", "-o", "json").json["clusters"]
    shapes = {each["context"]: {kind["name"] for kind in each["accelerators"]} for each in fleets}
    assert shapes == {"east": {"cpu", "v5e-4"}, "west": {"cpu", "v5e-4", "v5e-8"}}
    assert ["Context", "west:"] in sliceway("fleet", "--contexts", "east,west").rows
    assert submit(sleeper("three"), contexts="down,west").out == "three submitted to context west\n"

    assert sliceway("jobs", "--contexts", "down").code == 1
    for wrong in (["east,,west"], ["east,nowhere"], ["east", "--context", "west"]):
        assert sliceway("jobs", "--contexts", *wrong).code == 2


def test_a_move_that_would_lose_the_job_or_its_work_changes_nothing(clusters, silent_contexts, tmp_path):
    east, west = clusters
    saves = {"checkpoint": {"dir": str(tmp_path)}}
    west.apply(sleeper("unsaved"), sleeper("large", "v5e-8", **saves), sleeper("taken", suspend=True))
    west.apply(sleeper("awaited", suspend=True), sleeper("follower", after=["awaited"]))
    east.apply(sleeper("taken", suspend=True))
    west.wait_for_phase("unsaved", "Running")

    for name, destination, words in (
        ("unsaved", "east", "no spec.checkpoint.dir"),
        ("large", "east", "could not start in context east"),
        ("large", "west", "is in already"),
        ("large", "down", "cannot reach"),
        ("awaited", "east", "the jobs that come after it (follower) would fail"),
        ("taken", "east", "has another job named default/taken"),
    ):
        done = move(name, "west", destination)
        assert done.code and words in done.err
    assert [each["metadata"]["generation"] for each in west.items("msj")] == [1] * 5
    assert len(east.items("msj")) == 1


class Killed(BaseException):
    pass


def move_and_die(name, source, destination, writes, sent):
    """Ends the command at its `writes`-th write: before that is sent, or before its reply is read."""
    count = itertools.count(1)
    call = Client._call

    async def dying(client, verb, path, params, *rest):
        is_last = verb != "get" and "dryRun" not in params and next(count) == writes
        if is_last and not sent:
            raise Killed
        try:
            return await call(client, verb, path, params, *rest)
        finally:  # the reply may be a conflict
            if is_last:
                raise Killed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Client, "_call", dying)
        try:
            done = move(name, source, destination)
        except Killed:
            return True
    assert done.code == 0, done.err
    return False


def test_a_move_that_is_killed_at_any_step_loses_nothing_and_never_leaves_two_jobs(clusters, tmp_path):
    by_context = dict(zip(FLEETS, clusters, strict=True))
    train = Training(clusters[0], tmp_path)
    manifest = train.manifest(ttlSecondsAfterFinished=3600)
    manifest["metadata"]["labels"] = {"team": "a"}
    clusters[0].apply(manifest)
    route = list(FLEETS)

    def trains_on(cluster):
        before = len(train.steps())
        cluster.wait_for(lambda: len(train.steps()) > before + 1)
        cluster.wait_for(lambda: cluster.status("train").get("step", 0) >= train.steps()[before])

    # It goes back and forth, and each move is killed one write later. The last one runs to its end.
    trains_on(clusters[0])
    for writes, sent in ((each, sent) for each in itertools.count(1) for sent in (False, True)):
        was_killed = move_and_die("train", *route, writes, sent)
        specs = [found["spec"] for each in clusters if (found := each.get("msj", "train"))]
        assert sum(not spec.get("cancel") for spec in specs) <= 1
        assert move("train", *route).out == f"train moved to context {route[1]}\n"

        left, copy = (by_context[context].get("msj", "train") for context in route)
        assert left["spec"] == copy["spec"] | {"cancel": True, "suspend": True}
        assert (copy["spec"]["ttlSecondsAfterFinished"], copy["metadata"]["labels"]) == (3600, {"team": "a"})
        trains_on(by_context[route[1]])
        route.reverse()
        if not was_killed:
            break
    assert writes > 5
    assert train.lost_no_steps()


def test_a_moved_job_waits_for_a_folder_that_its_new_cluster_lacks(clusters, tmp_path):
    east, west = clusters
    train = Training(east, tmp_path)
    train.start()
    assert sliceway("suspend", "train", "--context", "east", "--wait").code == 0
    assert move("train", "east", "west").code == 0
    arrival = notes.read(notes.Arrival, west.get("msj", "train")["metadata"]["annotations"])
    assert arrival.checkpoint_step == train.steps()[-1]
    west.wait_for_phase("train", "Suspended")  # as its owner had left it

    shutil.rmtree(train.checkpoints)
    assert sliceway("resume", "train", "--context", "west").code == 0
    words = f"missing, although it held step {arrival.checkpoint_step}"
    west.wait_for(lambda: words in west.status("train")["message"])
    assert west.status("train")["attempt"] == 0


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs the jax extra")
def test_a_jax_job_that_moves_ends_as_one_that_did_not(clusters, tmp_path):
    east, west = clusters
    gate = tmp_path / "moved"

    def trainer(name, pace):
        train = shlex.join([sys.executable, "-m", "sliceway.demo.train", "--steps=150", "--layers=1"])
        command = f"exec {train} --min-step-seconds={pace} >> {tmp_path}/{name}-$SLICEWAY_RANK 2>&1"
        return job(name, command, "v5e-4", slices=2, checkpoint={"dir": str(tmp_path / name)})

    east.apply(trainer("moves", f"`[ -e {gate} ] && echo 0 || echo 1`"))
    west.apply(trainer("stays", 0))
    west.wait_for_phase("stays", "Succeeded", 180)
    east.wait_for(lambda: east.status("moves").get("step", 0) > 2, 180)
    gate.touch()
    command = [sys.executable, "-m", "sliceway", "move", "moves", "--context=east", "--to=west"]
    subprocess.run(command, check=True, timeout=180)

    assert west.wait_for_phase("moves", "Succeeded", 180)["resumeStep"] > 2
    stayed, moved = (
        re.findall(r"^(?:step \d+ loss|parameters sha256) .*", (tmp_path / f"{name}-0").read_text(), re.M)
        for name in ("stays", "moves")
    )
    assert moved == stayed and len(moved) == 151
