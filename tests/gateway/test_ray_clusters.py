"""Real Ray clusters on the dev cluster, started by `ray job submit`."""

import asyncio
import ipaddress
import json
import re
import runpy
import site
import sys
import venv
import zipfile
from importlib import resources
from pathlib import Path

import pytest

from sliceway.devcluster.cluster import DevCluster
from tests.support.cluster import Cluster, alive
from tests.support.ray_jobs import RAY, TIMEOUT, Gateway, RayUser, finish

pytest.importorskip("ray", reason="needs the ray extra")
pytestmark = pytest.mark.slow

EXAMPLE = Path(str(resources.files("sliceway.manifests") / "examples" / "ray"))

# Ray's metadata probes and usage reports are all made from Python. Every Python process of the cluster loads
# this, which notes each name and address that it uses, and lets only loopback through.
OBSERVER = """
import os, sys

def note(host):
    with open({log!r}, "a") as log:
        log.write(f"{{host}} {{os.path.basename(sys.orig_argv[1 + (sys.orig_argv[1] == '-u')])}}\\n")

def observe(event, args):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host or "localhost"
    note(host)
    if not host.startswith("127.") and host not in ("localhost", "::1", "0.0.0.0", "::"):
        raise OSError("this test allows only loopback")

if sys.orig_argv[1:]:
    note("localhost")
    sys.addaudithook(observe)
"""

SURVEY = """
import json, os, pathlib, subprocess, sys, time
import ray, shared
from ray._common.usage.usage_lib import usage_stats_enabled
from sliceway.worker import report_step

ray.init()

@ray.remote(resources={"TPU": 4})
def look():
    import shared
    return [os.environ["SLICEWAY_RANK"], os.environ["GREETING"], open("data.txt").read(), shared.NAME]

nodes = sorted(ray.nodes(), key=lambda node: node["Labels"]["ray.io/tpu-worker-id"])
join = f"import ray; ray._raylet.GcsClient(address={os.environ['RAY_ADDRESS']!r}).get_all_node_info()"
wrong_token = os.environ | {"RAY_AUTH_TOKEN": "x"}
stranger = subprocess.run([sys.executable, "-c", join], env=wrong_token, capture_output=True)
on_each = [look.options(resources={"TPU": 4, "node:" + node["NodeName"]: 1}) for node in nodes]
logs = pathlib.Path(ray._private.worker._global_node.get_logs_dir_path())
while "Usage reporting is" not in (logs / "dashboard.log").read_text():  # said once it has learnt the cloud
    time.sleep(0.1)
report_step(7)
print("SURVEY", json.dumps({
    "hosts": ray.get([task.remote() for task in on_each]),
    "labels": [node["Labels"] for node in nodes],
    "resources": ray.cluster_resources(),
    "stranger": stranger.stderr.decode()[-2000:],
    "usage": [usage_stats_enabled(), "Usage reporting is disabled" in (logs / "dashboard.log").read_text()],
}))
"""


@pytest.fixture(scope="module")
def contacts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("observer")
    (folder / "sitecustomize.py").write_text(OBSERVER.format(log=str(folder / "contacts")))
    return folder / "contacts"


@pytest.fixture(scope="module")
def module_cluster(contacts, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(contacts.parent))
        with DevCluster.up(tmp_path_factory.mktemp("cluster"), "v4-16=3,trn2-16=1", gateway=True) as dev:
            cluster = Cluster(dev)
            cluster.remember_nodes()
            yield cluster


@pytest.fixture
def user(cluster, contacts):
    """Whatever Ray a test runs, it must have stayed on this machine."""
    yield RayUser(cluster.dev.endpoints["ray"], cluster.dev.endpoints["token"])
    assert [line for line in contacts.read_text().splitlines() if not is_local(line.split()[0])] == []


def is_local(host):
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_the_driver_gets_a_private_cluster_with_its_uploads_on_every_host(cluster, user, contacts, tmp_path):
    write(
        tmp_path, {"code/main.py": SURVEY, "code/data.txt": "data", "shared/__init__.py": "NAME = 'module'"}
    )
    runtime_env = {"py_modules": [str(tmp_path / "shared")], "env_vars": {"GREETING": "$$(HOME)"}}
    code, output = user.run(
        *("submit", "--submission-id=survey", "--working-dir", tmp_path / "code"),
        *("--runtime-env-json", runtime_env, "--metadata-json", {"accelerator": "v4-16", "maxRestarts": "0"}),
        *("--", "python", "main.py"),
    )

    assert code == 0, output
    assert "Job 'survey' succeeded" in output
    survey = json.loads(re.search(r"^SURVEY (.*)", output, re.MULTILINE)[1])
    assert survey["hosts"] == [[rank, "$$(HOME)", "data", "module"] for rank in "01"]
    assert [(each["ray.io/tpu-slice-name"], each["ray.io/tpu-topology"]) for each in survey["labels"]] == [
        ("survey-0", "2x2x2")
    ] * 2
    assert (survey["resources"]["TPU"], survey["resources"]["TPU-v4-16-head"]) == (8, 1)
    assert "AuthenticationError" in survey["stranger"]
    assert survey["usage"] == [False, True]
    observed = contacts.read_text()
    assert "dashboard.py" in observed
    assert re.search(r"^127\.0\.0\.1 ray$", observed, re.MULTILINE), "the CLI's own requests should be seen"

    status = cluster.status("survey")
    assert (status["phase"], status["step"], status["attempt"]) == ("Succeeded", 7, 1)
    assert "SURVEY" in user.run("logs", "survey")[1]
    assert not [
        each for each in cluster.processes() if alive(each) and each.name() in ("raylet", "gcs_server")
    ]


def test_a_failing_driver_is_restarted_in_place_and_then_makes_the_cli_exit_1(cluster, user):
    cores = "import ray; ray.init(); print(ray.cluster_resources()['neuron_cores'], 'neuron_cores')"
    script = f'python -c "{cores}"; echo "try $SLICEWAY_ATTEMPT at $RAY_ADDRESS"; exit 3'
    metadata = {"accelerator": "trn2-16", "maxRestarts": "1"}
    code, output = user.run(
        "submit", "--submission-id=bad", "--metadata-json", metadata, "--", "sh", "-c", script
    )

    assert code == 1, output
    assert "Job 'bad' failed" in output
    streamed = output.partition("Job 'bad' failed")[0]
    (first, host, port), (second, same_host, other_port) = re.findall(
        r"^try (\d) at (.*):(\d+)", streamed, re.M
    )
    assert (first, second, host) == ("1", "2", same_host)
    assert port != other_port
    assert "64.0 neuron_cores" in streamed
    assert user.client().get_job_info("bad").driver_exit_code == 3


def test_the_example_loses_its_head_and_finishes_from_its_checkpoint(cluster, user):
    metadata = {"accelerator": "v4-16", "slices": "2", "checkpointCommitted": "{step}/done"}
    # The first attempt goes on until it is cut short; the second has 20 steps left.
    steps = "$((${SLICEWAY_RESUME_STEP:-100000} + 20))"
    client = user.client()
    name = client.submit_job(
        entrypoint=f"python train.py --save-every 5 --steps {steps}",
        runtime_env={"working_dir": str(EXAMPLE)},
        metadata=metadata,
    )
    following = user.start("logs", "-f", name)
    assert any(line.startswith("step 7 ") for line in following.stdout)

    cluster.fail(cluster.pods(name)[0]["spec"]["nodeName"])
    code, output = finish(following)

    assert code == 0, output
    assert f"Job '{name}' succeeded" in output
    status = cluster.status(name)
    assert (status["restarts"], status["countedRestarts"]) == (1, 0)
    assert f"resumed from step {status['resumeStep']}\n" in output
    assert sorted(re.search(r"trainers on (.*)", output)[1].split()) == [
        f"{name}-{index}" for index in "0011"
    ]
    assert f"weights sha256 {unbroken_digest(status['resumeStep'] + 20)}" in output


def unbroken_digest(steps):
    example = runpy.run_path(str(EXAMPLE / "train.py"))
    np, trainers = example["np"], [example["Trainer"](rank) for rank in range(4)]
    weights = np.zeros((example["FEATURES"], example["CLASSES"]))
    for step in range(1, steps + 1):
        gradients = [trainer.gradient(weights, step)[1] for trainer in trainers]
        weights = weights - example["LEARNING_RATE"] * np.mean(gradients, axis=0)
    return example["hashlib"].sha256(weights.tobytes()).hexdigest()


def test_with_the_injected_agent_and_tls_a_job_compiles_installs_and_stops_gracefully(
    start_cluster, tmp_path
):
    cluster = start_cluster("v5e-4=1", config={"agent": {"python": None, "image": "unused"}})
    script = (
        "import os, pathlib, signal, sys, time, ray, extra\n"
        "compiled = pathlib.Path(os.environ['SLICEWAY_COMPILE_DIR'], 'program')\n"
        "if os.environ.get('SLICEWAY_MODE') == 'compile':\n"
        "    sys.exit(compiled.write_text('compiled with ' + extra.NAME) and 0)\n"
        "ray.init()\n"
        "save = ray.remote(lambda: 'last words')\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(ray.get(save.remote())))\n"
        "print(compiled.read_text(), 'and running')\n"
        "time.sleep(1000)\n"
    )
    write(tmp_path, {"code/main.py": script})
    path = f"{image_python(tmp_path / 'image')}:/usr/bin:/bin"
    container = {"name": "main", "image": "unused", "env": [{"name": "PATH", "value": path}]}
    spec = {
        "compile": {"cacheDir": str(tmp_path / "cache")},
        "template": {"spec": {"containers": [container]}},
    }
    pip = {"packages": [str(wheel(tmp_path))], "pip_install_options": ["--no-index"]}

    with Gateway(cluster, tmp_path, spec, tls=True) as gateway:
        client = gateway.admin.client()
        name = client.submit_job(
            entrypoint="python main.py; echo unreached",
            runtime_env={"working_dir": str(tmp_path / "code"), "pip": pip},
            metadata={"accelerator": "v5e-4", "compile": "python main.py", "maxRestarts": "0"},
            entrypoint_num_cpus=0.5,
        )

        async def follow():
            text = ""
            async for more in client.tail_job_logs(name):
                text += more
                if "and running" in more:
                    assert client.get_job_status(name) == "RUNNING"
                    assert client.stop_job(name)
            return text

        output = asyncio.run(asyncio.wait_for(follow(), TIMEOUT))
        assert "compiled with a wheel and running" in output
        assert "last words\n" in output
        assert client.get_job_status(name) == "STOPPED"
    assert cluster.pods(name)[-1]["spec"]["containers"][0]["command"][0].endswith("ld.so")


def image_python(folder):
    """Another Python with Ray, in a virtual environment that is small, since Ray copies it for `pip`."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    (folder / "bin/ray").write_text(
        RAY.read_text().replace(str(Path(sys.executable).parent), str(folder / "bin"))
    )
    (folder / "bin/ray").chmod(0o755)
    return folder / "bin"


def wheel(folder):
    with zipfile.ZipFile(file := folder / "extra-1-py3-none-any.whl", "w") as archive:
        archive.writestr("extra.py", "NAME = 'a wheel'")
        archive.writestr("extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1\n")
        archive.writestr("extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("extra-1.dist-info/RECORD", "")
    return file
