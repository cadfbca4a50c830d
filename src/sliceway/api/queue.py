"""The Queue resource: a team's share of the fleet."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from sliceway.api.errors import quoted
from sliceway.api.model import Model, ObjectName, PositiveDuration, StatusModel, Time

_ChipsByFamily = Annotated[dict[str, Annotated[int, Field(ge=0, le=10**9)]], Field(max_length=64)]


class QueueSpec(Model):
    quota: _ChipsByFamily = Field(
        {},
        description="Chips guaranteed, by family, such as v5e: 1024. Idle quota is lent to other queues, "
        "and reclaimed by eviction.",
    )
    limit: _ChipsByFamily = Field(
        {}, description="The most chips, borrowed ones included. A family that is not named has no limit."
    )
    weight: float = Field(1, ge=0, le=10**9, description="The queue's share of the chips that are lent.")
    namespaces: list[Annotated[str, Field(min_length=1, max_length=63)]] | None = Field(
        None, max_length=1000, description="The namespaces whose jobs may use the queue; by default all."
    )
    parent: ObjectName | None = Field(
        None,
        description="Another Queue. Its children borrow from each other first, and its limit binds them "
        "together.",
    )
    lending_limit: _ChipsByFamily | None = Field(
        None,
        description="The most of its idle quota that others may borrow. A family that is not named is all "
        "lent.",
    )

    @model_validator(mode="after")
    def _quota_is_within_limit(self) -> Self:
        for family, chips in self.quota.items():
            limit = self.limit.get(family, chips)
            if chips > limit:
                raise ValueError(f"the quota for {quoted(family)} ({chips}) exceeds its limit ({limit})")
        return self


class FairShare(Model):
    """`fairShare` in the controller's configuration and in a scenario."""

    half_life: PositiveDuration = Field(description="Past borrowing counts half as much after this long.")


class PastUse(StatusModel):
    """What a queue has borrowed of one family."""

    family: str = Field(description="The family of accelerators.")
    chip_seconds: int = Field(description="Borrowed until `at`, with the older part faded by the half-life.")
    chips: int = Field(description="Borrowed since then.")
    at: Time = Field(description="When it was last added up.")
    own_jobs: bool | None = Field(None, description="For a parent: this counts only the jobs that name it.")


class QueueStatus(StatusModel):
    used: dict[str, int] = Field(
        {},
        description="Chips that the queue's jobs hold, by family. A parent's figures include its children's.",
    )
    borrowed: dict[str, int] = Field({}, description="Of those, the chips beyond its quota.")
    running: int = Field(0, description="Jobs that hold chips.")
    waiting: int = Field(0, description="Jobs that wait for chips.")
    message: str | None = Field(
        None, description="Why the spec is invalid, if it is. The queue then admits no jobs."
    )
    past_use: list[PastUse] | None = Field(None, description="With `fairShare`: its past borrowing.")
