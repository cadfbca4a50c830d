"""Seeded jobs, queues and statuses with extreme values, generated from the CRDs' schemas.

A field that is added to a CRD is covered without any change here.
"""

import copy
import json
import random
import re

from sliceway.api import names
from sliceway.api.crd import job_crd, queue_crd


def _schemas(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]


JOB = _schemas(job_crd())
QUEUE = _schemas(queue_crd())

TEXTS = [
    "",
    " ",
    "x",
    "0",
    "-1",
    "\0",
    "\x1b[2J\n",
    "\u202e\U0001f4a5\ufffd",
    "²",
    "٣",
    "../..",
    "%2F",
    "a/b",
]
TEXTS += ["{step}", "{0}{x}%s", "$(HOME)", '"]}\\', "x" * 70_000]
NUMBERS = [0, 1, -1, 2**31, 2**63 - 1, -(2**63), 0.5, 1e308, -1e308, 5e-324]
DURATIONS = ["1ms", "0.000000000000000000000000000000001ms", "36500d", "9" * 39 + "w", "1s 1s 1s", "1 WEEK"]
TIMES = ["0000-01-01T00:00:00Z", "9999-12-31T23:59:59-23:00", "1970-01-01T00:00:00Z"]
QUANTITIES = ["0", "1n", "-1", "1e99", "1e-99", "1e999999999", "9" * 40, "8Ei", "NaN", "0.5", 8, 1e308]
# Values that mean something to a field of this name, so that jobs get past the first check.
MEANINGFUL = {
    "accelerator": ["h100-1", "h100-8", "v5e-16", "cpu-1", "cpu-999999999", "v4-99999x99999x99999", "v5e-0"],
    "within": ["block", "zone", "domain"],
    "queue": ["default", "extreme"],
    "size": ["1Mi", "1Pi", "1.000001Mi"],
    "committed": ["{step}", "*{step}*{step}", "../{step}/{0}"],
    "logPattern": [r"(\d+)", "(a*)*b", "(" * 500 + ")" * 500, "(x{99999999999})", "(?P<x>)(?u)"],
    "dir": ["/", "//", "gs://", "s3://[", "a::b::c"],
    "namespaces": ["default"],
    "phase": ["Running", "Succeeded"],
    "placement": ["1:", "1:eJwDAAAAAAE=", "9:"],
}
KEYS = ["h100", "v5e", "H100", "cpu", "memory", "nvidia.com/gpu", "", "\0", "x" * 5000]
# The fields of a pod template that Sliceway itself reads or rewrites.
POD_FIELDS = [
    "metadata",
    "metadata.labels",
    "metadata.annotations",
    "spec.containers",
    "spec.initContainers",
    "spec.volumes",
    "spec.affinity",
    "spec.affinity.nodeAffinity",
    "spec.affinity.podAntiAffinity",
    "spec.nodeSelector",
    "spec.tolerations",
    "spec.overhead",
    "spec.terminationGracePeriodSeconds",
    "spec.priorityClassName",
    "spec.hostNetwork",
    "spec.resources",
    "spec.unknown",
    "spec.topologySpreadConstraints",
    "spec.schedulingGates",
    "spec.resourceClaims",
    "spec.runtimeClassName",
    "spec.schedulerName",
    "container.name",
    "container.image",
    "container.command",
    "container.args",
    "container.env",
    "container.envFrom",
    "container.ports",
    "container.volumeMounts",
    "container.resources",
    "container.workingDir",
    "container.resources.limits",
    "container.resources.requests",
    "container.restartPolicy",
]
POD_KEYS = ["name", "value", "key", "operator", "mountPath", "hostPort", "persistentVolumeClaim", *KEYS]

# Python's encoder cannot write deep values, so this stands in for one until `to_json`.
_NESTED = "nested {} deep"


def to_json(thing):
    """The strings "nested N deep" and "mapped N deep" become lists and mappings of that depth."""

    def expand(found):
        depth = int(found[2])
        return "[" * depth + "]" * depth if found[1] == "nested" else '{"f:x":' * depth + "{}" + "}" * depth

    return re.sub(r'"(nested|mapped) (\d+) deep"', expand, json.dumps(thing)).encode()


class Extremes:
    def __init__(self, seed):
        self._random = random.Random(seed)

    def job(self, name):
        spec = self._value(JOB["spec"], "spec")
        if self._random.random() < 0.5:  # or too few jobs would ever get chips
            spec |= {"accelerator": self._random.choice(["h100-1", "h100-8", "v5e-16"]), "agent": "Enabled"}
            spec.pop("minSlices", None)
        return _resource(names.JOB_KIND, name, spec)

    def queue(self, name):
        return _resource(names.QUEUE_KIND, name, self._value(QUEUE["spec"], "spec", optional=0.7))

    def status(self):
        return self._value(JOB["status"], "status", optional=0.5)

    def edit(self, field):
        return self._value(JOB["spec"]["properties"][field], field, optional=0.5)

    def damaged(self, value):
        """A copy of decoded JSON in which one value, chosen at random, is extreme."""
        value = copy.deepcopy(value)
        places = []
        pending = [value]
        while pending:
            holder = pending.pop()
            for key in holder if isinstance(holder, dict) else range(len(holder)):
                places.append((holder, key))
                pending += [holder[key]] if isinstance(holder[key], dict | list) else []
        holder, key = self._random.choice(places)
        holder[key] = self._random.choice([*NUMBERS, None, True, "x", [], {}])
        return value

    def _value(self, schema, name, optional=0.25):
        pick = self._random.choice
        match schema:
            case {"enum": values}:
                return pick(values)
            case {"type": "boolean"}:
                return self._random.random() < 0.3
            case {"type": "integer" | "number" as kind}:
                low, high = schema.get("minimum", -(2**63)), schema.get("maximum", 2**63 - 1)
                return pick([low, high, *(n for n in (1, 2) if low <= n), *[5e-324] * (kind == "number")])
            case {"type": "string"}:
                return self._text(schema, name)
            case {"type": "array", "items": items}:
                count = pick([schema.get("minItems", 0), 1, min(schema.get("maxItems", 5), 10)])
                return [self._value(items, name, optional) for _ in range(count)]
            case {"properties": fields}:
                return {
                    key: self._value(field, key, optional)
                    for key, field in fields.items()
                    if key in schema.get("required", ()) or self._random.random() < optional
                }
            case {"additionalProperties": values}:
                return {
                    key: self._value(values, name) for key in self._random.sample(KEYS[: pick([2, 9])], 2)
                }
        return self._template() if name == "template" else {pick(POD_KEYS): self._anything()}

    def _text(self, schema, name):
        if "duration" in str(schema.get("x-kubernetes-validations")):
            return self._random.choice(DURATIONS)
        if schema.get("format") == "date-time":
            return self._random.choice(TIMES)
        if name in MEANINGFUL and self._random.random() < 0.9:
            return self._random.choice(MEANINGFUL[name])
        text = self._random.choice(TEXTS)[: schema.get("maxLength")]
        return text.ljust(schema.get("minLength", 0), "x")

    def _template(self):
        container = {"name": "main", "image": "unused", "command": ["train"]}
        template = {"spec": {"containers": [container]}}
        for path in self._random.sample(POD_FIELDS, self._random.choice([0, 0, 1, 2])):
            *parents, last = path.split(".")
            holder = template | {"container": container} if parents[:1] == ["container"] else template
            for key in parents:
                if not isinstance(holder.get(key), dict):
                    holder[key] = {}
                holder = holder[key]
            holder[last] = self._anything()
        return template

    def _anything(self, levels=2):
        pick = self._random.choice
        kind = self._random.random()
        if kind < 0.04:
            return _NESTED.format(pick([20, 40, 900, 2000, 9000]))
        if kind < 0.05:
            return pick(["x" * 600_000, [0] * 60_000])
        if levels and kind < 0.3:
            return [self._anything(levels - 1) for _ in range(pick([0, 1, 2]))]
        if levels and kind < 0.7:
            return {pick(POD_KEYS): self._anything(levels - 1) for _ in range(pick([0, 1, 2]))}
        return pick([*TEXTS, *NUMBERS, *QUANTITIES, None, True])


def _resource(kind, name, spec):
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
