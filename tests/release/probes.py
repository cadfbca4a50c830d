"""Observations of Sliceway from outside. The generator makes them of the release, and the tests of today.

So this module may import only what both versions have. Each probe returns maps, which `frozen.changes`
compares: a later version may add keys to them.
"""

import hashlib
import json
import sys
import urllib.request
from collections.abc import Iterator
from enum import EnumType
from importlib import resources
from pathlib import Path
from typing import Any

import typer
import yaml
from prometheus_client.parser import text_string_to_metric_families

from sliceway.api.job import MultisliceJobSpec
from sliceway.api.queue import QueueSpec
from sliceway.cli.main import app
from sliceway.controller import config
from tests.release.frozen import INPUTS, manifest
from tests.support.cluster import Cluster, Json, job, queue
from tests.support.commands import sliceway

FLEET = "v5e-16=1,v5e-4=2,trn2-16=1"
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "list", dict: "map"}
_SETTINGS = (
    "settle reconnect_grace suspicion fault_grace save_timeout stop_timeout backoff max_backoff "
    "strike_window quarantine faults_per_thousand_host_days"
)


def keys(value: Any) -> dict[str, str]:
    """The path and type of everything in a JSON value that is not null."""

    def walk(value: Any, path: str) -> Iterator[tuple[str, str]]:
        if value is not None:
            yield path, _JSON_TYPES[type(value)]
        if isinstance(value, list):
            for item in value:
                yield from walk(item, f"{path}[]")
        elif isinstance(value, dict):
            for key, item in value.items():
                if key != "managedFields":  # the API server's own bookkeeping
                    yield from walk(item, f"{path}.{key}")

    return dict(sorted(walk(value, "$")))


def parsed_inputs() -> Json:
    """What a job, a Queue and a configuration mean, with every key and with the fewest."""
    full_job = manifest("job")["spec"]
    bare_job = {key: full_job[key] for key in ("accelerator", "template")}
    sections = {"compile": {"command": ["true"]}, "checkpoint": {"dir": "/saved"}, "ray": {}, "progress": {}}
    configs = {
        "config": config.load(INPUTS / "config.yaml"),
        "bare config": config.parse("version: 1", "bare"),
    }
    models = {
        "job": MultisliceJobSpec.model_validate(full_job),
        "bare job": MultisliceJobSpec.model_validate(bare_job),
        "bare sections": MultisliceJobSpec.model_validate(bare_job | sections),
        "queue": QueueSpec.model_validate(manifest("queue")["spec"]),
        "bare queue": QueueSpec.model_validate({}),
        **configs,
    }
    parsed = {name: model.model_dump(mode="json", by_alias=True) for name, model in models.items()}
    for name, each in configs.items():
        parsed[f"settings of {name}"] = {key: getattr(each.settings(), key) for key in _SETTINGS.split()}
    return parsed


def resource_fields() -> Json:
    """Each CRD's names, and the type, default and choices of each of its fields."""

    def walk(schema: Json, path: str) -> Iterator[tuple[str, Json]]:
        facts = {key: schema[key] for key in ("type", "default") if key in schema}
        yield path, facts | {"enum": dict.fromkeys(schema.get("enum", ()), True)}
        for name, inner in schema.get("properties", {}).items():
            yield from walk(inner, f"{path}.{name}")
        if "items" in schema:
            yield from walk(schema["items"], f"{path}[]")

    found = {}
    for name in ("multislicejobs", "queues"):
        text = (resources.files("sliceway.manifests") / "crds" / f"{name}.yaml").read_text()
        spec = yaml.safe_load(text)["spec"]
        [version] = [each for each in spec["versions"] if each["name"] == "v1"]
        fields = dict(walk(version["schema"]["openAPIV3Schema"], "$"))
        found[name] = {
            "group": spec["group"],
            "scope": spec["scope"],
            "names": spec["names"],
            "fields": fields,
        }
    return found


def flags() -> Json:
    """Every command's arguments and every spelling of its flags."""

    def walk(command: Any, words: str) -> Iterator[tuple[str, Json]]:
        described, position = {}, 0
        for param in command.params:
            if param.param_type_name == "argument":
                position += 1
                described[f"argument {position}"] = {}
                continue
            facts = {"takesValue": not param.is_flag, "repeats": param.multiple}
            if isinstance(kind := param.type_descriptor.annotation, EnumType):
                facts["choices"] = {choice.value: True for choice in kind}
            if param.default is not None:
                facts["default"] = str(param.default)
            described |= dict.fromkeys([*param.opts, *param.secondary_opts], facts)
        yield words, described
        for name in list(getattr(command, "commands", ())):
            _, inner, _ = command.resolve_command(typer.Context(command), [name])
            yield from walk(inner, f"{words} {name}")

    return dict(walk(typer.main.get_command(app), "sliceway"))


def protocol(file: Any) -> Json:
    """The wire form of a .proto file's descriptor: each field's number and type, and each enum's values."""

    def enums(holder: Any) -> Json:
        return {
            name: {value.name: value.number for value in enum.values}
            for name, enum in holder.enum_types_by_name.items()
        }

    def message(descriptor: Any) -> Json:
        fields = {
            field.name: {
                "number": field.number,
                "type": field.type,
                "of": getattr(field.message_type or field.enum_type, "full_name", None),
                "repeated": field.is_repeated,
                "hasPresence": field.has_presence,
            }
            for field in descriptor.fields
        }
        nested = {each.name: message(each) for each in descriptor.nested_types}
        return {"fields": fields, "enums": enums(descriptor), "messages": nested}

    return {
        "messages": {name: message(each) for name, each in file.message_types_by_name.items()},
        "enums": enums(file),
        "methods": {
            f"/{service.full_name}/{method.name}": [method.input_type.name, method.output_type.name]
            for service in file.services_by_name.values()
            for method in service.methods
        },
    }


def simulate(scenario: str, *flags: str) -> Json:
    result = sliceway("simulate", INPUTS / f"{scenario}.yaml", "--json", *flags).json
    return result | {"scenario": scenario}  # in place of this machine's path


def offline_output() -> Json:
    """The keys that commands print without a cluster."""
    return {
        "shapes": keys(sliceway("shapes", "--json").json),
        "shapes v5e": keys(sliceway("shapes", "v5e", "--json").json),
        "convert": keys(sliceway("convert", INPUTS / "jobset.yaml", "-o", "json").json),
        "simulate --list": keys(sliceway("simulate", "--list", "--json").json),
        "simulate --compare": keys(simulate("replay", "--compare")),
        "simulate --sweep": keys(simulate("replay", "--sweep", "costs.restore=1s,2s", "--seeds", "2")),
    }


def live(cluster: Cluster, folder: Path) -> Json:
    """Runs a few jobs on a cluster of FLEET, and returns the names that they and the commands show."""
    _populate(cluster, folder)
    pods = {name: _pods(cluster, name, folder) for name in ("train", "plain")}
    variables = {name: _worker_variables(folder / name, folder) for name in ("train", "plain")}
    return {"pods": pods, "variables": variables, "metrics": _metrics(cluster), "output": _output(cluster)}


def _populate(cluster: Cluster, folder: Path) -> None:
    # The command and variables of `train` are in its compile cache key, so they name no path.
    note = 'env > "${SLICEWAY_CHECKPOINT_DIR}/../variables-${SLICEWAY_ATTEMPT}-${SLICEWAY_RANK}"'
    steps = "i=10; while :; do i=$((i + 1)); echo step $i; sleep 0.3; done"
    for name in ("train", "plain"):
        (folder / name / "saved/10").mkdir(parents=True)
        (folder / name / "saved/10/done").touch()

    def checkpoint(name: str) -> Json:
        return {"dir": str(folder / name / "saved"), "committed": "{step}/done"}

    cluster.apply(
        queue("research", quota={"v5e": 4}, limit={"v5e": 64}, namespaces=["default"]),
        job(
            "train",
            f'{note}; [ "$SLICEWAY_ATTEMPT" = 1 ] && echo broken && exit 3; {steps}',
            "v5e-4",
            env={"RATE": "0.1"},
            queue="research",
            slices=2,
            timeLimit="1h",
            compile={"command": ["true"], "cacheDir": str(folder / "compiled")},
            checkpoint=checkpoint("train"),
            progress={"logPattern": r"step (\d+)"},
        ),
        job("failed", "echo broken; exit 3", "cpu-1", recovery={"maxRestarts": 0}),
        job(
            "plain",
            f"{note}; sleep 1000",
            "trn2-16",
            agent="Disabled",
            framework="PyTorch",
            checkpoint=checkpoint("plain"),
        ),
    )
    cluster.fail("v5e-16-0-0")
    cluster.wait_for_phase("failed", "Failed")
    cluster.wait_for_phase("plain", "Running")
    cluster.wait_for(lambda: cluster.status("train").get("step"), what="train to take steps")
    cluster.apply(job("waiting", "true", "v5e-4", slices=2))
    cluster.wait_for(lambda: cluster.status("waiting").get("blockedBy"), what="waiting to be explained")
    cluster.wait_for(lambda: cluster.status("research", "queue").get("borrowed"), what="the queue's status")


def _pods(cluster: Cluster, name: str, folder: Path) -> Json:
    """A job's pods and Services by name. What follows from the job's UID is replaced by its formula."""
    uid = cluster.get("msj", name)["metadata"]["uid"]
    found = {}
    for pod in cluster.pods(name):
        metadata, [container] = pod["metadata"], pod["spec"]["containers"]
        found[metadata["name"]] = {
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
            "command": container["command"][:3] if container["command"][0] == sys.executable else None,
            "variables": {each["name"]: True for each in container["env"]},
        }
    for service in cluster.items("services", f"-l=sliceway.dev/job={name}"):
        found[service["metadata"]["name"]] = {"selector": service["spec"]["selector"]}

    text = json.dumps(found).replace(uid, "UID").replace(sys.executable, "PYTHON")
    for host in ["", *(node["metadata"]["name"] for node in cluster.items("nodes"))]:
        digest = hashlib.sha256(f"{uid}/{host}".encode()).hexdigest()[:5]
        text = text.replace(f'-{digest}"', f'-<sha256 of UID/{host}>"')
    return json.loads(text)


def _worker_variables(journal: Path, folder: Path) -> Json:
    """What rank 0 of the latest attempt was given. Only values that are the same in every run are kept."""
    lines = max(journal.glob("variables-*-0")).read_text().replace(str(folder), "FOLDER").splitlines()
    prefixes = ("SLICEWAY_", "JAX_", "TPU_", "MEGASCALE_", "NEURON_", "MASTER_", "PET_", "WORLD_", "RANK")
    varying = ("ADDR", "PORT", "HOSTNAMES", "COMM_ID", "TOPOID0_HOST", "HELPER_DIR", "LOG_DIR")
    pairs = (line.partition("=") for line in lines if line.startswith(prefixes) and "_KUBE_" not in line)
    return {name: any(word in name for word in varying) or value for name, _, value in pairs}


def _metrics(cluster: Cluster) -> Json:
    with urllib.request.urlopen(cluster.dev.endpoints["metrics"]) as reply:
        families = list(text_string_to_metric_families(reply.read().decode()))
    return {
        sample.name: {"type": family.type, "labels": sorted(sample.labels)}
        for family in families
        for sample in family.samples
        if sample.name.startswith("sliceway_")
    }


def _output(cluster: Cluster) -> Json:
    commands = [
        "jobs",
        "explain train",
        "explain waiting",
        "explain failed",
        "fleet",
        "goodput",
        "snapshot",
        "doctor",
        "logs train --tail 1",
        "submit --dry-run --name new --accelerator v5e-4 --image unused -- true",
        "submit --name new --accelerator v5e-4 --image unused -- true",
        "suspend waiting --wait",
        "resume waiting --wait",
        "cancel waiting --wait",
    ]
    found = {}
    for command in commands:
        first, *rest = command.split()
        result = sliceway(first, "-o", "json", f"--kubeconfig={cluster.kubeconfig}", *rest)
        text = result.out
        assert text, f"{command}: {result.err}"
        printed = [json.loads(line) for line in text.splitlines()] if first == "logs" else json.loads(text)
        found[command] = keys(printed)
    return found
