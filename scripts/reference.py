"""The field reference in docs/, written from the same schemas that the API server enforces."""

import json
from collections.abc import Iterator

from sliceway.api import names
from sliceway.api.crd import Schema, job_crd, queue_crd
from sliceway.api.job import JOB_NAME_RULE

_INTRODUCTION = f"""\
<!-- Written by scripts/generate from the types in src/sliceway/api. Edit those, not this. -->

# Resource reference

Both resources are in `{names.API_VERSION}`. `kubectl explain msj.spec` shows the same text.

- A duration is a string of numbers with units, such as `90s`, `1h30m`, `1.5h`, `30d` or `90 min`. The units
  are `ms`, `s`, `m`, `h`, `d` and `w`, or their names. A time is RFC 3339.
- A job's name {JOB_NAME_RULE}.
- A field of a job's spec is fixed once the job exists, unless its description says that it can change.
- `kubectl apply` refuses what breaks these tables. The controller checks the rest, and says what is wrong in
  `status.message`: the [accelerator's name](accelerators.md), `progress.logPattern`, and the inside of the
  template.
"""


def reference_page() -> str:
    lines = [_INTRODUCTION]
    for crd in (job_crd(), queue_crd()):
        root = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        scope = "Namespaced." if crd["spec"]["scope"] == "Namespaced" else "Cluster-scoped."
        lines += [f"## {crd['spec']['names']['kind']}", "", f"{root['description']} {scope}", ""]
        lines += ["| Field of `spec` | Type | Default | Meaning |", "|---|---|---|---|"]
        for path, field, required in _fields(root["properties"]["spec"]):
            lines.append(
                f"| `{path}` | {_type(field)} | {_default(field, required)} | {field['description']} |"
            )
        lines += ["", "| Field of `status` | Type | Meaning |", "|---|---|---|"]
        for path, field, _ in _fields(root["properties"]["status"]):
            lines.append(f"| `{path}` | {_type(field)} | {field['description']} |")
        lines.append("")
    return "\n".join(lines)


def _fields(schema: Schema, prefix: str = "") -> Iterator[tuple[str, Schema, bool]]:
    for name, field in schema.get("properties", {}).items():
        yield prefix + name, field, name in schema.get("required", ())
        yield from _fields(field, f"{prefix}{name}.")
        yield from _fields(field.get("items", {}), f"{prefix}{name}[].")


def _default(field: Schema, required: bool) -> str:
    if required:
        return "required"
    default = field.get("default", {})
    return "" if default == {} else f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _type(field: Schema) -> str:
    match field:
        case {"enum": values}:
            return ", ".join(f"`{value}`" for value in values)
        case {"items": items, "maxItems": most}:
            return f"list of {_type(items)}; at most {most:,}"
        case {"items": items}:
            return f"list of {_type(items)}"
        case {"additionalProperties": values}:
            return f"map to {_type(values)}"
        case {"minimum": low, "maximum": high}:
            return f"{field['type']}, {low:,} to {high:,}"
        case {"format": "date-time"}:
            return "time"
        case {"x-kubernetes-validations": [{"message": message}]} if "duration" in message:
            return "duration"
    return str(field["type"])
