"""The Helm chart's templates, values and schema, made from manifests/. scripts/generate writes them.

Each file of manifests/ becomes a template in which some fields are values. A value's default is what the
manifest says, so with no values the chart installs what `kubectl apply -k manifests/` does.
"""

import json
import re
from importlib import metadata
from typing import Any

import yaml
from pydantic.json_schema import GenerateJsonSchema

from sliceway.api import names
from sliceway.api.durations import DURATION_PATTERN
from sliceway.api.model import Duration
from sliceway.controller.config import Config
from sliceway.operations import doctor, install, shipped

Json = dict[str, Any]

HEADER = "Written by scripts/generate from manifests/. Edit those, not this."
GATEWAY = "sliceway-gateway"
# `helm uninstall` leaves what running jobs need. Deleting a CRD deletes every job, agents remember the
# coordinator's address, and a restarted Ray job fetches its upload from the gateway's volume.
KEPT = ("customresourcedefinition/", "service/sliceway-coordinator", "persistentvolumeclaim/")
POD_FIELDS = {"nodeSelector": {}, "tolerations": [], "affinity": {}, "priorityClassName": ""}
NOTES = {
    "image": "Your build of the Dockerfile, for the controller, the gateway and the agent.",
    "imagePullSecrets": "For Sliceway's own pods. Training pods pull the image too, in their namespaces.",
    "config": "The controller's configuration (docs/operations.md). A change restarts the controllers.",
    "controller": "Two replicas, of which one leads. Size the memory request for your fleet.",
    "gateway": "The Ray Jobs API. Every submission starts from `template`: put your training image there.",
}
_JSON_TYPES = {dict: "object", list: "array", str: "string", int: "integer", bool: "boolean"}


class Chart:
    """Puts Helm's expressions in the place of fields, and collects the fields as the default values."""

    def __init__(self) -> None:
        self.values: Json = {key: {} for key in NOTES} | {"gateway": {"enabled": True}}
        self._expressions: list[tuple[str, bool]] = []

    def template(self, objects: list[Json]) -> str:
        for obj in objects:
            self._expose(obj)
        text = yaml.safe_dump_all(objects, sort_keys=False, width=110).replace("{{", '{{ "{{" }}')
        return re.sub(r"^( *)(\S+): expression-(\d+)$", self._line, text, flags=re.MULTILINE)

    def _expose(self, obj: Json) -> None:
        kind, name = obj["kind"], obj["metadata"]["name"]
        if shipped.title(obj).startswith(KEPT):
            obj["metadata"].setdefault("annotations", {})["helm.sh/resource-policy"] = "keep"
        if kind == "Deployment":
            self._expose_deployment(obj)
        elif (kind, name) == ("ConfigMap", names.CONTROLLER):
            self._expose_file(obj["data"], names.CONFIG_KEY, "config")
        elif (kind, name) == ("ConfigMap", GATEWAY):
            self._expose_file(obj["data"], "template.yaml", "gateway.template")
        elif (kind, name) == ("PersistentVolumeClaim", GATEWAY):
            self._expose_field(obj["spec"]["resources"]["requests"], "storage", "gateway.storage")
            self._expose_field(obj["spec"], "storageClassName", "gateway.storageClassName", "")

    def _expose_deployment(self, deployment: Json) -> None:
        container, pod = shipped.main_container(deployment), deployment["spec"]["template"]
        part = container["name"]
        repository, tag = container["image"].split(":")
        image = f"{self._value('image.repository', repository)} {self._value('image.tag', tag)}"
        container["image"] = self._expression(f'printf "%s:%s" {image}')

        annotations = self._value(f"{part}.podAnnotations", pod["metadata"].get("annotations", {}))
        if part == "controller":
            self._expose_field(deployment["spec"], "replicas", "controller.replicas")
            digest = f'dict "{install.CONFIG_ANNOTATION}" (toYaml .Values.config | sha256sum | trunc 16)'
            annotations = f"merge ({digest}) ({annotations} | default dict)"
        else:
            arguments = " ".join(map(json.dumps, container["args"]))
            extra = self._value("gateway.extraArgs", [])
            container["args"] = self._expression(f"concat (list {arguments}) ({extra} | default list)")
        pod["metadata"]["annotations"] = self._expression(annotations, optional=True)

        self._expose_field(container, "resources", f"{part}.resources", {})
        self._expose_field(pod["spec"], "imagePullSecrets", "imagePullSecrets", [])
        for key, empty in POD_FIELDS.items():
            self._expose_field(pod["spec"], key, f"{part}.{key}", empty)

    def _expose_field(self, holder: Json, key: str, path: str, empty: Any = None) -> None:
        """A field that can be `empty` is left out when it is."""
        holder[key] = self._expression(self._value(path, holder.get(key, empty)), optional=empty is not None)

    def _expose_file(self, data: Json, key: str, path: str) -> None:
        data[key] = self._expression(f"toYaml {self._value(path, yaml.safe_load(data[key]))}")

    def _value(self, path: str, default: Any) -> str:
        section, _, key = path.rpartition(".")
        (self.values[section] if section else self.values)[key] = default
        return f".Values.{path}"

    def _expression(self, expression: str, optional: bool = False) -> str:
        """A word that stands for the expression until the object is YAML."""
        self._expressions.append((expression, optional))
        return f"expression-{len(self._expressions) - 1}"

    def _line(self, match: re.Match[str]) -> str:
        indent, key, (expression, optional) = match[1], match[2], self._expressions[int(match[3])]
        lines = [key + ": {{ " + expression + " | toJson }}"]
        if optional:
            lines = ["{{- with " + expression + " }}", key + ": {{ toJson . }}", "{{- end }}"]
        return "\n".join(indent + line for line in lines)


def chart_files() -> dict[str, str]:
    """By path in the chart."""
    chart, files = Chart(), {}
    for name, objects in shipped.files().items():
        # Helm keeps its record of the release in the namespace, so it must exist before the chart's objects.
        if objects := [obj for obj in objects if obj["kind"] != "Namespace"]:
            text = chart.template(objects)
            if name == "gateway.yaml":
                text = "{{- if .Values.gateway.enabled }}\n" + text + "{{- end }}\n"
            # Also the CRDs are templates, because Helm never upgrades those in a chart's crds/.
            files[f"templates/{name}"] = "{{- /* " + HEADER + " */}}\n" + text

    values = json.loads(json.dumps(chart.values))  # so that no two share an object, and YAML has no aliases
    sections = [f"# {NOTES[key]}\n{yaml.safe_dump({key: values[key]}, sort_keys=False)}" for key in values]
    files["values.yaml"] = "\n".join([f"# {HEADER}\n", *sections])
    files["values.schema.json"] = json.dumps(_schema(values), indent=1) + "\n"
    files["Chart.yaml"] = f"# {HEADER}\n{yaml.safe_dump(_description(values), sort_keys=False, width=120)}"
    return files


def _description(values: Json) -> Json:
    return {
        "apiVersion": "v2",
        "name": "sliceway",
        "description": metadata.metadata("sliceway")["Summary"],
        "version": values["image"]["tag"],
        "appVersion": values["image"]["tag"],
        "kubeVersion": ">={}.{}.0-0".format(*doctor.OLDEST_KUBERNETES),
    }


def _schema(values: Json) -> Json:
    """Helm refuses a misspelt value or a bad configuration before it changes anything."""

    def section(properties: Json) -> Json:
        return {"type": "object", "additionalProperties": False, "properties": properties}

    def like(default: Any) -> Json:
        return {"type": _JSON_TYPES[type(default)]}

    config = _without_prose(Config.model_json_schema(schema_generator=_WithDurations))
    config["properties"]["namespace"] = {"const": names.SYSTEM_NAMESPACE}
    definitions = config.pop("$defs")
    # Helm gives `global` to a chart that another includes.
    properties = {"config": config, "imagePullSecrets": like([]), "global": like({})}
    for name in ("image", "controller", "gateway"):
        properties[name] = section({key: like(default) for key, default in values[name].items()})
    return {"$comment": HEADER, **section(properties), "$defs": definitions}


class _WithDurations(GenerateJsonSchema):
    def function_before_schema(self, schema: Any) -> Json:
        is_duration = schema["function"]["function"] is Duration.__metadata__[0].func
        return super().function_before_schema(schema) | ({"pattern": DURATION_PATTERN} if is_duration else {})


def _without_prose(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_prose(each) for each in schema]
    if isinstance(schema, dict):
        prose = [key for key in ("title", "description") if isinstance(schema.get(key), str)]
        return {key: _without_prose(each) for key, each in schema.items() if key not in prose}
    return schema
