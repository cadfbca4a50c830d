"""The text of docs/reference.md, made from the schemas that the API server enforces. Run scripts/generate."""

import json
from collections.abc import Iterator

from sliceway.api import limits, names
from sliceway.api.crd import Schema, job_crd, queue_crd
from sliceway.api.job import JOB_NAME_RULE
from sliceway.scheduler import Reason, WarningReason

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

_LIMITS = f"""\
## Limits

A CRD's schema cannot hold these, so the controller checks them. A job that breaks one fails with the reason
`Invalid`, and takes no chips.

| What | Limit |
|---|---|
| A job's spec, as compact JSON, at submission and each revision | {limits.MAX_SPEC_BYTES // 1024} KiB |
| Values in a job's spec, at the same times | {limits.MAX_SPEC_VALUES:,} |
| Nesting in `template`, `ray.runtimeEnv` and `compile.resources` | {limits.MAX_DEPTH} levels |
| Ranges beyond ASCII in `progress.logPattern` | {limits.MAX_WIDE_RANGES} |
| A duration | 100 years. Less than 1 ms counts as 1 ms |
| A whole job, with its metadata and status | What etcd stores, 1.5 MiB by default |

An edit that breaks a limit is ignored, with an `EditIgnored` Event, or for the template with the warning
`RevisionRefused`. The job's other edits still apply.
"""

_REASONS = {
    Reason.COMPILING: "Its compile pod is running. It holds no chips.",
    Reason.AWAITING_JOBS: "Jobs in `spec.after` have not succeeded yet.",
    Reason.HELD: "Its pods would be refused: a PriorityClass, claim or ServiceAccount is missing, "
    "a ResourceQuota is full, or an admission policy objects.",
    Reason.QUEUE_UNAVAILABLE: "Its queue is missing, invalid, or closed to its namespace.",
    Reason.OVER_LIMIT: "It needs more chips than its queue's limit.",
    Reason.AT_LIMIT: "Other jobs are using its queue's limit.",
    Reason.DOES_NOT_FIT: "It would not fit even if no other job were running.",
    Reason.RESERVED: "The free chips are reserved for a job ahead of it.",
    Reason.NO_ROOM: "Too few slices are free, and it cannot preempt enough.",
    Reason.PROVISIONING: "It has asked an autoscaler for nodes, and holds those that have come.",
    Reason.AWAITING_CHIPS: "It is admitted, and waits for other jobs' pods to leave its chips.",
    Reason.BACKING_OFF: "It has failed repeatedly, and waits before the next attempt.",
    Reason.STARTING: "Its pods are starting.",
    Reason.CHECKPOINTS_UNAVAILABLE: "Its checkpoint folder cannot be read. It waits, and uses no restarts.",
    Reason.CHECKPOINT_FOLDER_IN_USE: "A job that is stopping may still write to its checkpoint folder.",
    Reason.RUNNING: "Its workers are running.",
    Reason.AGENTS_SILENT: "It is running, but some of its agents are not connected.",
    Reason.SHRUNK: "It is running on fewer slices than it asked for.",
    Reason.SAVING: "It is saving a checkpoint before a planned stop.",
    Reason.STOPPING: "Its workers are being stopped.",
    Reason.NOT_MANAGED: "The controller cannot take it over. Its pods run on until it is cancelled or "
    "suspended, or for the controller's `unmanagedTimeout`; then it ends.",
    Reason.SUSPENDED: "`spec.suspend` is true.",
    Reason.SUCCEEDED: "Every worker exited 0.",
    Reason.CANCELLED: "`spec.cancel` is true.",
    Reason.INVALID: "Its spec or its pods are invalid, `spec.after` makes a cycle, or its status cannot be "
    "stored or read.",
    Reason.PREDECESSOR_FAILED: "A job in `spec.after` failed, or was cancelled or deleted.",
    Reason.COMPILE_FAILED: "Its compile pod failed or timed out.",
    Reason.TIME_LIMIT_EXCEEDED: "It reached `spec.timeLimit`.",
    Reason.FAILED_BY_RULE: "A worker's exit code matched a `Fail` rule.",
    Reason.MAX_RESTARTS_EXCEEDED: "It failed again after using `recovery.maxRestarts`.",
}
_WARNINGS = {
    WarningReason.SHARED_CHECKPOINT_FOLDER: "Another live job has the same checkpoint folder.",
    WarningReason.NO_STORAGE_DRIVER: "Its image lacks the driver for listing its bucket.",
    WarningReason.CHECKPOINTS_UNREADABLE: "Its checkpoint folder could not be listed.",
    WarningReason.CHECKPOINTS_NOT_RECOGNISED: "Nothing in its folder matches `format` or `committed`.",
    WarningReason.STEP_BACK: "It resumed from an older step than it is known to have saved.",
    WarningReason.MEMORY_CHECKPOINTS_OFF: "It cannot save to memory, and goes on with storage alone.",
    WarningReason.SUSPECTED_CORRUPTION: "Replicas of the same state have different checksums.",
    WarningReason.EDIT_DEFERRED: "An edit does not apply yet to the chips that it holds.",
    WarningReason.REVISION_REFUSED: "An edit of its template or size is invalid, was refused in a dry run, "
    "or does not compile. The earlier revision stays in force.",
    WarningReason.REVISION_DEFERRED: "An edit of its template or size is proved, but lacks slices, quota "
    "or suitable hosts.",
}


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
    lines += ["## A job's reasons", "", "`status.message` has the details. More values may be added.", ""]
    lines += ["| `status.reason` | Meaning |", "|---|---|"]
    lines += [f"| `{reason}` | {_REASONS[reason]} |" for reason in Reason]
    lines += ["", "| `status.warnings[].reason` | Meaning |", "|---|---|"]
    lines += [f"| `{reason}` | {_WARNINGS[reason]} |" for reason in WarningReason]
    return "\n".join([*lines, "", _LIMITS])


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
        case {"additionalProperties": values, "maxProperties": most}:
            return f"map to {_type(values)}; at most {most:,} keys"
        case {"additionalProperties": values}:
            return f"map to {_type(values)}"
        case {"minimum": low, "maximum": high}:
            return f"{field['type']}, {low:,} to {high:,}"
        case {"format": "date-time"}:
            return "time"
        case {"x-kubernetes-validations": [{"message": message}]} if "duration" in message:
            return "duration"
        case {"maxLength": most}:
            return f"string, at most {most:,} characters"
    return str(field["type"])
