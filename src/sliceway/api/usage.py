"""The UsageRecord resource. Only the controller writes it, and `sliceway.usage` defines its data."""

from typing import Any

from sliceway.api import names


def usage_crd() -> dict[str, Any]:
    schema = {
        "type": "object",
        "description": "The chip time that was used on one day. Read it with `sliceway usage`.",
        "required": ["format", "data"],
        "properties": {
            "format": {"description": "The version of the data's format.", "type": "integer", "minimum": 1},
            "data": {"description": "The controller's own record. Its format is private.", "type": "string"},
        },
    }
    kind = names.USAGE_KIND
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names.USAGE_PLURAL}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Cluster",
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "plural": names.USAGE_PLURAL,
                "singular": kind.lower(),
            },
            "versions": [
                {
                    "name": names.VERSION,
                    "served": True,
                    "storage": True,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }
