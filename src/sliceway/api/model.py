"""The base of every type that is read from YAML or JSON, and the field types that they share."""

import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic.alias_generators import to_camel

from sliceway.api.durations import DURATION_PATTERN, MAX_DURATION_LENGTH, parse_duration
from sliceway.api.errors import InputError, quoted
from sliceway.api.quantities import parse_quantity

_NUMBERS = (int, float, int | None, float | None)
_BYTE_SIZE_PATTERN = r"^[0-9]{1,16}([.][0-9]{1,6})?(k|[MGTP]|[KMGTP]i)?$"
_BYTE_SIZE_ADVICE = "a size from 1Mi to 1Pi, such as 512Mi or 20Gi"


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


def field_error(field: str, message: str) -> ValidationError:
    """For a check of several fields together to raise, so that the message names the one to change."""
    return ValidationError.from_exception_data(
        field, [{"type": "value_error", "loc": (field,), "input": None, "ctx": {"error": message}}]
    )


def omitted_if_false(description: str) -> Any:
    """A switch that was added after the first release, and is stored only if it is on.

    A default in the CRD would appear in every existing object, and older controllers and clients refuse
    keys that they do not know.
    """
    return Field(
        False,
        description=description,
        exclude_if=lambda on: not on,
        json_schema_extra=lambda schema: schema.update(default=None),
    )


def _byte_size(value: object) -> str:
    text = str(value) if isinstance(value, str | int) else type(value).__name__
    if not re.fullmatch(_BYTE_SIZE_PATTERN, text) or not 2**20 <= parse_quantity(text) // 1000 <= 2**50:
        raise ValueError(f"must be {_BYTE_SIZE_ADVICE}, not {quoted(text)}")
    return text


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

# Sizes also stay as they were written; `parse_quantity` gives thousandths of a byte.
ByteSize = Annotated[
    str,
    Field(
        max_length=32,
        json_schema_extra=cel(
            (
                f"self.matches('{_BYTE_SIZE_PATTERN}') && quantity(self).compareTo(quantity('1Mi')) >= 0 && "
                "quantity(self).compareTo(quantity('1Pi')) <= 0",
                f"must be {_BYTE_SIZE_ADVICE}",
            )
        ),
    ),
    BeforeValidator(_byte_size),
]

Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
ObjectName = Annotated[str, Field(min_length=1, max_length=253)]
