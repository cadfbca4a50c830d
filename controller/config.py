"""The controller's `--config` file."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sliceway.api import names
from sliceway.api.durations import parse_duration
from sliceway.api.errors import InputError
from sliceway.api.model import Duration, Model, PositiveDuration
from sliceway.api.queue import FairShare
from sliceway.controller.capacity_entry import CapacityEntry
from sliceway.inputs.document import Document, parse_one
from sliceway.inputs.text import read_text
from sliceway.scheduler import CapacitySource, Policy, Settings
from sliceway.topology.catalogue import CatalogueExtension, Family

_MAX_MEGABYTES = 1  # as for a ConfigMap

Address = Annotated[str, Field(pattern=r"^\S+:\d{1,5}$")]


class Coordinator(Model):
    listen: Address = Field("127.0.0.1:7443", description="Where the leader listens for agents.")
    address: Address = Field("127.0.0.1:7443", description="Where agents reach it.")


class Metrics(Model):
    listen: Address = Field("127.0.0.1:8080", description="Serves /metrics, /healthz and /readyz.")


class Agent(Model):
    """Where pods get the agent from. By default it is the image that the controller itself runs in."""

    image: str | None = Field(None, description="The image from which an init container copies the agent.")
    python: str | None = Field(None, description="Or: a Python with Sliceway that every pod already has.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.image and self.python:
            raise ValueError("takes image or python, not both")
        return self


class Lease(Model):
    duration: PositiveDuration = Field("15s", description="How long a dead leader is waited for.")


class Timings(Model):
    """The core's `Settings` of the same names. That class describes each, and has the defaults."""

    settle: Duration | None = None
    reconnect_grace: PositiveDuration | None = None
    suspicion: PositiveDuration | None = None
    fault_grace: Duration | None = None
    save_timeout: PositiveDuration | None = None
    serving_save_timeout: PositiveDuration | None = None
    grow_delay: Duration | None = None
    stop_timeout: PositiveDuration | None = None
    backoff: PositiveDuration | None = None
    max_backoff: PositiveDuration | None = None
    strike_window: PositiveDuration | None = None
    quarantine: PositiveDuration | None = None


class Config(CatalogueExtension):
    """The whole file. Every key is optional."""

    version: Literal[1] = 1
    namespace: str = Field(
        names.SYSTEM_NAMESPACE, description="Holds the Lease and the coordinator's Secret."
    )
    coordinator: Coordinator = Coordinator()
    metrics: Metrics = Metrics()
    agent: Agent = Agent()
    lease: Lease = Lease()
    timings: Timings = Timings()
    faults_per_thousand_host_days: float = Field(1, ge=0, description="Where `interval: auto` starts from.")
    unmanaged_timeout: PositiveDuration = Field(
        "1h", description="How long the pods of a job that cannot be taken over are left running."
    )
    concurrent_writes: int = Field(32, ge=1, le=1024, description="Pod writes in flight at once.")
    defragment: bool = Field(False, description="May move checkpointing jobs to make room for a waiting one.")
    fair_share: FairShare | None = Field(None, description="Past borrowing counts in the order of queues.")
    capacity: tuple[CapacityEntry, ...] = Field(
        (), max_length=64, description="Nodes that autoscalers can add, in the order in which to ask."
    )

    def capacity_sources(self) -> tuple[CapacitySource, ...]:
        sources: dict[str, CapacitySource] = {}
        for index, entry in enumerate(self.capacity):
            source = entry.source(f"capacity[{index}]", self.catalogue())
            if sources.setdefault(source.key, source) is not source:
                raise InputError(f"{source.title} names the same nodes as {sources[source.key].title}")
        return tuple(sources.values())

    def rented_tolerations(self, family: Family) -> list[dict[str, str]]:
        """What every worker of the family gets, so that it can run on the nodes of `capacity`."""
        return [
            each.model_dump() for entry in self.capacity if entry.is_of(family) for each in entry.tolerations
        ]

    def policy(self) -> Policy:
        half_life = parse_duration(self.fair_share.half_life) if self.fair_share else None
        return Policy(
            defragment=self.defragment, fair_share_half_life=half_life, capacity=self.capacity_sources()
        )

    def settings(self) -> Settings:
        timings = {name: parse_duration(text) for name, text in self.timings if text is not None}
        return Settings(faults_per_thousand_host_days=self.faults_per_thousand_host_days, **timings)


def load(path: Path) -> Config:
    return checked(read(path))


def read(path: Path) -> Document:
    return parse_one(read_text(path, _MAX_MEGABYTES), str(path))


def parse(text: str, source: str) -> Config:
    """`source` is what an error calls the text."""
    return checked(parse_one(text, source))


def checked(document: Document) -> Config:
    config = document.validate(Config)
    try:
        config.catalogue()
        config.capacity_sources()
    except InputError as error:
        raise InputError(f"{document.source}: {error}") from None
    return config
