"""What agents are told to run after an edit in place, when their pods' own commands are out of date."""

from collections.abc import Sequence, Set

from sliceway.kube.client import Json
from sliceway.render.in_place import is_literal, references
from sliceway.worker.protocol import coordinator_pb2 as pb


def to_messages(
    programs: Sequence[tuple[list[str], list[Json]]], edited: Set[str] | None
) -> list[pb.Program]:
    """One for each of a pod's workers, or none if every pod has the template that is in force."""
    if edited is None:
        return []
    return [_program(command, env, edited) for command, env in programs]


def _program(command: list[str], env: list[Json], edited: Set[str]) -> pb.Program:
    """Variables that were not edited stay as the pod has them, which a webhook may have had a say in."""
    referred = {name for each in env if each["name"] in edited for name in references(each)}
    variables = [
        pb.Variable(name=each["name"], value=each.get("value", ""))
        if each["name"] in edited and is_literal(each)
        else pb.Variable(name=each["name"])
        for each in env
        if each["name"] in edited or each["name"] in referred
    ]
    return pb.Program(command=command, env=variables, unset=sorted(edited - {each["name"] for each in env}))
