import base64
import zlib

import pytest

from sliceway.controller.jobs.stored_template import FIELD, StoredTemplate, decode, encode
from sliceway.render.in_place import digest

STORED = StoredTemplate({"spec": {"containers": [{"name": "main"}]}}, frozenset({"RATE"}), ["compile"])
DIGEST = digest(STORED.template, ["compile"])


def packed(data):
    return "1:" + base64.b64encode(zlib.compress(data)).decode()


def test_copy_is_used_only_for_the_template_that_the_record_names():
    assert decode({FIELD: encode(STORED)}, DIGEST) == STORED
    assert decode({FIELD: encode(STORED)}, digest(STORED.template, None)) is None


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1:",
        "1:é",
        "2" + encode(STORED)[1:],
        encode(STORED)[:30],
        packed(b"[]"),
        packed(b'{"template":{"a":' + b"[" * 10**7),
    ],
    ids=range(7),
)
def test_damaged_or_newer_copy_counts_as_none(text):
    assert decode({FIELD: text}, DIGEST) is None
