import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sliceway.worker import protocol
from sliceway.worker.agent.expansion import expand
from sliceway.worker.protocol import coordinator_pb2 as pb


@pytest.mark.slow
def test_generated_module_matches_the_proto(tmp_path):
    script = Path(__file__).parents[2] / "scripts/generate-proto"
    subprocess.run([script, tmp_path], env=os.environ | {"PYTHON": sys.executable}, check=True)

    # The rest of the file changes with protoc's version.
    def descriptor(path):
        [literal] = re.findall(r"AddSerializedFile(\(\n.*?\n\))\n", path.read_text(), re.DOTALL)
        return ast.literal_eval(literal)

    fresh = tmp_path / "sliceway/worker/protocol/coordinator_pb2.py"
    assert descriptor(fresh) == descriptor(Path(pb.__file__)), "run scripts/generate-proto"


def test_generated_module_does_not_demand_the_protobuf_that_made_it():
    assert "runtime_version" not in Path(pb.__file__).read_text(), "run scripts/generate-proto"


def test_method_path_is_the_protos():
    method = pb.DESCRIPTOR.services_by_name["Coordinator"].methods[0]
    assert f"/{method.containing_service.full_name}/{method.name}" == protocol.METHOD_PATH


@pytest.mark.parametrize(
    ("word", "expanded"),
    [
        ("--rank=$(A)$(A)", "--rank=11"),
        ("$$(A)", "$(A)"),
        ("$$$(A)", "$1"),
        ("$$", "$"),
        ("$(date +%s) $A ${A} $", "$(date +%s) $A ${A} $"),
        ("$(A", "$(A"),
        ("$()", "$()"),
        ("$(EMPTY)", ""),
        ("$(REFERS)", "$(A)"),
        ("$(x$(A))", "$(x$(A))"),
        ("$(A)$($$", "1$($"),
        pytest.param("$(" * 500_000, "$(" * 500_000, id="many that never close"),
    ],
)
def test_references_expand_as_in_kubernetes(word, expanded):
    assert expand(word, {"A": "1", "EMPTY": "", "REFERS": "$(A)"}) == expanded
