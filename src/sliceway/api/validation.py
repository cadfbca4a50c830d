"""Turns pydantic's list of errors into one message that names the field and how to fix it."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sliceway.api.errors import InputError, quoted

M = TypeVar("M", bound=BaseModel)
Location = tuple[int | str, ...]

_EXPECTED = {
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "list_type": "must be a list",
    "tuple_type": "must be a list",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "int_from_float": "must be a whole number",
    "float_parsing": "must be a number",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
}


def validate(model: type[M], data: object, prefix: str = "") -> M:
    """`data` as a `model`, or an InputError. `prefix` is the path of `data` itself, such as "spec"."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InputError(describe(error, model, prefix)) from None


def validate_leniently(model: type[M], data: object, prefix: str = "") -> tuple[M, dict[str, str]]:
    """`data` without its invalid top-level fields, and what is wrong with each of those, by key.

    Every field of `model` must have a default. If `data` is wrong as a whole, the key is empty.
    """
    try:
        return model.model_validate(data), {}
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors(include_url=False):
            key = str(problem["loc"][0]) if problem["loc"] else ""
            if key not in problems:
                problems[key] = _describe_problem(problem, model, prefix)
    fields = data if isinstance(data, dict) and "" not in problems else {}
    return model.model_validate({key: fields[key] for key in fields if key not in problems}), problems


def describe(error: ValidationError, model: type[BaseModel], prefix: str = "") -> str:
    """Such as "spec.slice: unknown key; did you mean slices?"."""
    return _describe_problem(_main_problem(error), model, prefix)


def _describe_problem(problem: ErrorDetails, model: type[BaseModel], prefix: str) -> str:
    path = dotted_path((prefix, *problem["loc"]) if prefix else problem["loc"])
    complaint = _complaint(problem, model)
    return f"{path}: {complaint}" if path else complaint


def location(error: ValidationError) -> Location:
    """The keys and indexes that lead to what `describe` reports, for finding its line in a file."""
    return _main_problem(error)["loc"]


def _main_problem(error: ValidationError) -> ErrorDetails:
    # A mistyped key also shows as a missing one, and the typo is the cause.
    return min(error.errors(include_url=False), key=lambda problem: problem["type"] != "extra_forbidden")


def dotted_path(steps: Sequence[int | str]) -> str:
    path = ""
    for step in steps:
        if isinstance(step, int):
            path += f"[{step}]"
        else:
            path += "." + (step if step.isprintable() and len(step) <= 60 else quoted(step))
    return path.removeprefix(".")


def _complaint(problem: ErrorDetails, model: type[BaseModel]) -> str:
    match problem["type"]:
        case "extra_forbidden":
            return _unknown_key(str(problem["loc"][-1]), _keys_at(model, problem["loc"][:-1]))
        case "missing":
            return "is required"
        case "value_error":
            return problem["msg"].removeprefix("Value error, ")
    complaint = _EXPECTED.get(problem["type"]) or _reworded(problem["msg"])
    given = problem["input"]
    if isinstance(given, str):
        return f"{complaint}, not {quoted(given)}"
    if isinstance(given, float) or (isinstance(given, int) and abs(given) < 10**30):
        return f"{complaint}, not {given}"
    return complaint


def _reworded(message: str) -> str:
    _, should, rest = message.partition(" should ")
    return f"must {rest}".replace(" after validation", "") if should else message


def _unknown_key(key: str, known: list[str]) -> str:
    by_lower_case = {name.lower(): name for name in known}
    for close in difflib.get_close_matches(key[:60].lower(), by_lower_case, n=1):
        return f"unknown key; did you mean {by_lower_case[close]}?"
    return f"unknown key; the keys here are {', '.join(known)}" if known else "unknown key"


def _keys_at(model: type[BaseModel], steps: Location) -> list[str]:
    models = [model]
    for step in steps:
        fields = [
            field
            for candidate in models
            for name, field in candidate.model_fields.items()
            if step in (name, field.alias)
        ]
        # A step that is no field is an index, a mapping's key or a union's tag.
        if fields:
            models = [inner for field in fields for inner in _models_in(field.annotation)]
    keys = (field.alias or name for candidate in models for name, field in candidate.model_fields.items())
    return list(dict.fromkeys(keys))


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
