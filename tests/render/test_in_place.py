import pytest

from sliceway.render.in_place import edited_variables
from tests.render.test_resolved_job import resolved

SECRET = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
FROM_MAP = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
PROBE = {"livenessProbe": {"exec": {"command": ["sh", "-c", "test $A"]}}}


def env(*others, **values):
    return {"env": [*others, *({"name": name, "value": value} for name, value in values.items())]}


@pytest.mark.parametrize(
    ("before", "after", "names"),
    [
        ({}, {"command": ["train"], "args": ["--fast"]}, set()),
        (env(A="1", B="2"), env(A="3", B="2", C="4"), {"A", "C"}),
        (
            env(A="1", B="$(A)", C="$(B)", D="$$(A)"),
            env(A="2", B="$(A)", C="$(B)", D="$$(A)"),
            {"A", "B", "C"},
        ),
        (env(A="1", B="$(A)"), env(B="$(A)", A="1"), {"B"}),
        (env(SECRET, A="1"), env(SECRET), {"A"}),
        (FROM_MAP, FROM_MAP | env(A="$(SLICEWAY_RANK)"), {"A"}),
    ],
)
def test_agent_applies_edits_of_the_command_and_of_literal_variables(before, after, names):
    assert edited_variables(resolved(container=before), resolved(container=after)) == names


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"image": "a"}, {"image": "b"}),
        ({}, {"workingDir": "/code"}),
        ({}, env(SECRET)),
        ({}, env(AWS_REGION="the agent reads it")),
        (env(PATH="the image may have its own"), {}),
        (FROM_MAP | env(A="the map may have its own"), FROM_MAP),
        (FROM_MAP, FROM_MAP | env(A="$(IN_THE_MAP)")),
        (PROBE | env(A="1"), PROBE | env(A="2")),
    ],
)
def test_what_only_a_kubelet_can_apply_needs_new_pods(before, after):
    assert edited_variables(resolved(container=before), resolved(container=after)) is None
