"""The ProvisioningRequest type, with the rules that kubernetes/autoscaler gives its version 1."""

from sliceway.kube.client import Json

GROUP = "autoscaling.x-k8s.io"
PLURAL = "provisioningrequests"

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_FIXED = {"x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "it cannot be changed"}]}


def _text(longest: int, pattern: str = "") -> Json:
    return {"type": "string", "maxLength": longest} | ({"pattern": f"^{pattern}$"} if pattern else {})


def _texts(most: int, longest: int) -> Json:
    return {"type": "object", "maxProperties": most, "additionalProperties": _text(longest)}


def _object(required: Json, **optional: Json) -> Json:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def provisioning_request_crd() -> Json:
    name = _text(253, _SUBDOMAIN)
    count = {"type": "integer", "format": "int32", "minimum": 1}
    pod_set = _object({"count": count, "podTemplateRef": _object({"name": name})})
    pod_sets = {"type": "array", "minItems": 1, "maxItems": 32, "items": pod_set}
    spec = _object(
        {"podSets": pod_sets | _FIXED, "provisioningClassName": name | _FIXED},
        parameters=_texts(100, 255) | _FIXED,
    )
    condition = _object(
        {
            "type": _text(316, rf"({_SUBDOMAIN}/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"),
            "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
            "reason": _text(1024, "[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?"),
            "message": _text(32768),
            "lastTransitionTime": {"type": "string", "format": "date-time"},
        },
        observedGeneration={"type": "integer", "format": "int64", "minimum": 0},
    )
    by_type = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    conditions = {"type": "array", "items": condition, **by_type}
    status = _object({}, conditions=conditions, provisioningClassDetails=_texts(64, 32768))
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": _object({"spec": spec}, status=status)},
    }
    names = {"kind": "ProvisioningRequest", "plural": PLURAL, "shortNames": ["provreq", "provreqs"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }
