"""Whatever the API server can store, every client can decode."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sliceway.kube.decoding import KEPT_DEPTH, decode, unwrap
from sliceway.kube.errors import ApiError
from sliceway.kube.objects import Node, Pod

TEXT = st.text('[]{}"\\a\n', max_size=5)
SHALLOW = st.recursive(
    TEXT | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@st.composite
def nested(draw):
    value = draw(SHALLOW)
    layers = draw(st.lists(st.tuples(st.integers(0, 2), TEXT), min_size=1, max_size=4))
    for level in range(draw(st.integers(KEPT_DEPTH - 6, KEPT_DEPTH + 6))):
        kind, text = layers[level % len(layers)]
        value = ([value], [text, value, []], {text: value})[kind]
    return value


def cut(value, levels):
    if not isinstance(value, dict | list):
        return value
    if not levels:
        return None
    if isinstance(value, list):
        return [cut(each, levels - 1) for each in value]
    return {key: cut(each, levels - 1) for key, each in value.items()}


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(nested(), min_size=1, max_size=2))
def test_only_what_is_too_deep_is_replaced(value):
    assert decode(json.dumps(value).encode(), list) == cut(value, KEPT_DEPTH)


def test_fields_around_the_deepest_list_that_the_server_takes_are_read():
    deep = b"[" * 10_000 + b"]" * 10_000
    pod = decode(b'{"metadata":{"managedFields":%s,"name":"a"},"spec":{"nodeName":"n"}}' % deep, Pod)
    assert (pod.metadata.name, pod.spec.node_name) == ("a", "n")


class Envelope(msgspec.Struct):
    contents: msgspec.Raw


class Loose(msgspec.Struct):
    parts: tuple[dict[str, list] | None, ...]


@pytest.mark.parametrize("depth", [KEPT_DEPTH + 5, 900, 10_000])
def test_an_untyped_part_is_cut_wherever_it_lies_and_whatever_envelope_it_came_in(depth):
    deep = b"[" * depth + b"]" * depth
    envelope = unwrap(b'{"contents":{"parts":[{"a":%s}]}}' % deep, Envelope)
    [part] = decode(envelope.contents, Loose).parts
    assert KEPT_DEPTH - 5 < repr(part).count("[") < KEPT_DEPTH


@pytest.mark.parametrize(("year", "read"), [("0000", 1970), ("-0001", 1970), ("10000", 9999), ("0001", 1)])
def test_an_impossible_time_does_not_hide_a_nodes_failure(year, read):
    condition = {"type": "Ready", "status": "False", "lastTransitionTime": f"{year}-01-01T00:00:00Z"}
    node = decode(json.dumps({"metadata": {}, "status": {"conditions": [condition]}}).encode(), Node)
    [found] = node.status.conditions
    assert (found.status, found.last_transition_time.year) == ("False", read)


@pytest.mark.parametrize("raw", [b"[" * 5000, b'{"a":"\xff"}', b'{"a":"\\ud800"}', b'"', b"]]]", b""])
def test_what_is_not_json_raises_one_kind_of_error(raw):
    with pytest.raises(msgspec.DecodeError):
        decode(raw, dict)


def test_an_object_too_large_for_etcd_is_not_worth_sending_again():
    assert not ApiError(500, "", "etcdserver: request is too large").transient
    assert ApiError(500, "", "etcdserver: request timed out").transient
