"""The CustomResourceDefinitions, generated from the models so that the two cannot disagree."""

from typing import Any

from pydantic import BaseModel

from sliceway.api import names
from sliceway.api.job import JOB_NAME_RULE, MUTABLE_FIELDS, REVISION_FIELDS, MultisliceJobSpec
from sliceway.api.model import cel
from sliceway.api.queue import QueueSpec, QueueStatus
from sliceway.api.status import MultisliceJobStatus

Schema = dict[str, Any]

_RULES = "x-kubernetes-validations"
_OPEN = "x-kubernetes-preserve-unknown-fields"


def job_crd() -> Schema:
    spec = _schema(MultisliceJobSpec)
    spec["description"] = "What to run, on which accelerators, and how to keep it running."
    fields = spec["properties"]
    fields["recovery"]["default"] = {}  # so that the defaults inside it are filled in
    # The template stays untyped. A dry run proves it instead.
    fields["template"]["required"] = ["spec"]
    fields["cancel"] |= cel(("self || !oldSelf", "a cancelled job cannot be brought back"))
    spec[_RULES] = [
        _rule("!has(self.minSlices) || self.minSlices <= self.slices", "must not exceed slices", "minSlices"),
        _rule("!has(self.ray) || self.agent == 'Enabled'", "ray needs agent: Enabled", "agent"),
        _rule("!has(self.logs) || self.agent == 'Enabled'", "logs needs agent: Enabled", "agent"),
        _rule(
            "!has(self.checkpoint) || !has(self.checkpoint.memory) || self.agent == 'Enabled'",
            "checkpoint.memory needs agent: Enabled",
            "agent",
        ),
        _rule(
            "!has(self.recovery) || !has(self.recovery.standby) || !self.recovery.standby || "
            "self.agent == 'Enabled'",
            "recovery.standby needs agent: Enabled",
            "agent",
        ),
    ]
    fields["compile"][_RULES] = [
        _rule("has(self.command) || has(self.cacheDir)", "set it, or cacheDir for a cache alone", "command")
        | {"reason": "FieldValueRequired"}
    ]
    fields["checkpoint"][_RULES] = [
        _rule("has(self.dir) || has(self.memory)", "is required, unless memory is set", "dir"),
        _rule(
            "has(self.dir) || !has(self.interval) && !has(self.committed)",
            "is required with interval or committed",
            "dir",
        ),
    ]
    fields["checkpoint"]["properties"]["memory"] |= cel(
        ("!has(self.interval) || !has(self.steps)", "set interval or steps, not both")
    )
    fields["compile"]["properties"]["command"]["description"] += (
        " Can change while the job runs, but not be added or removed."
    )
    for name, schema in fields.items():
        if name in MUTABLE_FIELDS + REVISION_FIELDS:
            schema["description"] += " Can change while the job runs."
        else:
            # On the spec, not the field: a field's own rules do not run when it is added or removed.
            # `self.?x == oldSelf.?x` says the same, but the API server finds it too costly.
            unchanged = _only_command_changed(schema) if name == "compile" else _unchanged(name)
            spec[_RULES].append(_rule(unchanged, "cannot be changed; submit a new job instead", name))

    name_is_legal = (
        f"size(self.metadata.name) <= {names.MAX_JOB_NAME} && "
        f"self.metadata.name.matches('{names.JOB_NAME_PATTERN}')"
    )
    root = {
        "description": "One training job across many accelerator slices, scheduled and recovered as a gang.",
        "required": ["spec"],
        **cel((name_is_legal, f"metadata.name {JOB_NAME_RULE}")),
    }
    columns = [
        _column("Phase", "string", ".status.phase"),
        _column("Accelerator", "string", ".spec.accelerator"),
        _column("Slices", "integer", ".spec.slices"),
        _column("Queue", "string", ".spec.queue"),
        _column("Step", "integer", ".status.step"),
        _column("Restarts", "integer", ".status.restarts"),
        _column("Goodput", "string", ".status.goodput"),
        _column("Age", "date", ".metadata.creationTimestamp"),
        _column("Message", "string", ".status.message") | {"priority": 1},
    ]
    crd = _crd(names.JOB_KIND, names.JOB_PLURAL, "Namespaced", root, spec, MultisliceJobStatus, columns)
    crd["spec"]["names"]["shortNames"] = [names.JOB_SHORT_NAME]
    return crd


def _unchanged(path: str) -> str:
    new, old = f"self.{path}", f"oldSelf.{path}"
    return f"has({new}) ? has({old}) && {new} == {old} : !has({old})"


def _only_command_changed(compile_schema: Schema) -> str:
    """The compile command changes with the template, but a job cannot gain or lose its compile pod."""
    same = [
        f"({_unchanged(f'compile.{name}')})" for name in compile_schema["properties"] if name != "command"
    ]
    same.append("has(self.compile.command) == has(oldSelf.compile.command)")
    return f"has(self.compile) ? has(oldSelf.compile) && {' && '.join(same)} : !has(oldSelf.compile)"


def queue_crd() -> Schema:
    spec = _schema(QueueSpec)
    spec["description"] = "The queue's guarantee, its limit, and who may use it. Every field can change."
    spec["default"] = {}
    spec[_RULES] = [
        _rule(
            "!has(self.quota) || !has(self.limit) || "
            "self.quota.all(family, !(family in self.limit) || self.quota[family] <= self.limit[family])",
            "must not exceed the limit for the same family",
            "quota",
        )
    ]
    columns = [
        _column("Quota", "string", ".spec.quota"),
        _column("Used", "string", ".status.used"),
        _column("Running", "integer", ".status.running"),
        _column("Waiting", "integer", ".status.waiting"),
        _column("Age", "date", ".metadata.creationTimestamp"),
    ]
    root = {"description": "A team's share of the fleet's chips."}
    return _crd(names.QUEUE_KIND, names.QUEUE_PLURAL, "Cluster", root, spec, QueueStatus, columns)


def _crd(
    kind: str,
    plural: str,
    scope: str,
    root: Schema,
    spec: Schema,
    status: type[BaseModel],
    columns: list[Schema],
) -> Schema:
    # A status has no defaults: what the controller has not said stays absent.
    reported = _schema(status, defaults=False) | {"description": "What the controller last reported."}
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {
            "openAPIV3Schema": {"type": "object", **root, "properties": {"spec": spec, "status": reported}}
        },
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": scope,
            "names": {"kind": kind, "listKind": f"{kind}List", "plural": plural, "singular": kind.lower()},
            "versions": [version],
        },
    }


def _rule(rule: str, message: str, field: str) -> Schema:
    return {"rule": rule, "message": message, "fieldPath": f".{field}"}


def _column(name: str, kind: str, path: str) -> Schema:
    return {"name": name, "type": kind, "jsonPath": path}


def _schema(model: type[BaseModel], defaults: bool = True) -> Schema:
    """The model's JSON Schema in Kubernetes' structural form: no references, unions or nulls."""
    whole = model.model_json_schema(by_alias=True)
    definitions = whole.pop("$defs", {})

    def convert(node: Schema) -> Schema:
        node = dict(node)
        if "anyOf" in node:
            (only,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
            node = only | node
        if "$ref" in node:
            node = definitions[node.pop("$ref").rpartition("/")[2]] | node
        node.pop("title", None)
        if not defaults or node.get("default") in (None, [], {}):
            node.pop("default", None)
        match node.pop("additionalProperties", "properties" not in node and node["type"] == "object"):
            case True:
                node[_OPEN] = True
            case dict(values):
                node["additionalProperties"] = convert(values)
        if "items" in node:
            node["items"] = convert(node["items"])
        if "properties" in node:
            node["properties"] = {name: convert(field) for name, field in node["properties"].items()}
        return {key: node[key] for key in ("description", "type") if key in node} | node

    return convert(whole)
