"""The base of every type that is read from YAML or JSON, and the field types that they share."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
)
from pydantic.alias_generators import to_camel

from sliceway.api.durations import DURATION_PATTERN, MAX_DURATION_LENGTH, parse_duration
from sliceway.api.errors import InputError, quoted

_NUMBERS = (int, float, int | None, float | None)


class Model(BaseModel):
    """Keys are camelCase outside and snake_case in Python. An unknown key is refused."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation in _NUMBERS:
            raise ValueError(f"must be a number, not {str(value).lower()}")
        return value

    def to_json(self) -> dict[str, Any]:
        """As the Kubernetes API takes it: camelCase, without the fields that are unset."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class StatusModel(Model):
    """Ignores unknown keys, so that an older client can read what a newer controller wrote."""

    model_config = ConfigDict(extra="ignore")


def cel(*rules: tuple[str, str]) -> dict[str, Any]:
    """Schema keys that make the API server enforce (rule, message) pairs."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in rules]}


def _duration(value: object) -> str:
    # YAML reads a bare 3600 as a number; that deserves the advice about units too.
    text = str(value) if isinstance(value, str | int | float) else type(value).__name__
    try:
        parse_duration(text)
    except InputError as error:
        raise ValueError(str(error)) from None
    return text


def _positive(text: str) -> str:
    if parse_duration(text) == 0:
        raise ValueError(f"must be longer than zero, not {quoted(text)}")
    return text


def _interval(value: object) -> object:
    try:
        return value if value == "auto" else _positive(_duration(value))
    except ValueError as error:
        raise ValueError(f"{error}; or write auto") from None


_IS_POSITIVE_DURATION = f"self.matches(r'{DURATION_PATTERN}') && self.matches('[1-9]')"
_DURATION_ADVICE = "a duration longer than zero, such as 90s, 1h30m or 30d"

# Durations stay as they were written; `parse_duration` gives the seconds.
Duration = Annotated[str, BeforeValidator(_duration)]
PositiveDuration = Annotated[
    str,
    Field(
        max_length=MAX_DURATION_LENGTH,
        json_schema_extra=cel((_IS_POSITIVE_DURATION, f"must be {_DURATION_ADVICE}")),
    ),
    BeforeValidator(_duration),
    AfterValidator(_positive),
]
Interval = Annotated[
    str,
    Field(
        max_length=MAX_DURATION_LENGTH,
        json_schema_extra=cel(
            (f"self == 'auto' || {_IS_POSITIVE_DURATION}", f"must be auto or {_DURATION_ADVICE}")
        ),
    ),
    BeforeValidator(_interval),
]

Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
ObjectName = Annotated[str, Field(min_length=1, max_length=253)]
