"""What the autoscaler asks of a cloud. Every call may be slow, and is made on its own thread."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from shardyard.autoscaler.config import Size

_IDENTITY = re.compile(r"([1-9][0-9]{0,5})\.([0-9a-f]{10})\.([\w.-]{1,63})", re.ASCII)


@dataclass(frozen=True)
class Identity:
    """Which of its pool's nodes one is. It carries this from the moment that it exists."""

    slot: int
    boot_id: str
    size: str

    def __str__(self) -> str:
        return f"{self.slot}.{self.boot_id}.{self.size}"

    @staticmethod
    def parse(text: str) -> "Identity | None":
        match = _IDENTITY.fullmatch(text)
        return Identity(int(match[1]), match[2], match[3]) if match else None


@dataclass(frozen=True)
class CloudNode:
    identity: Identity
    has_stopped: bool = False
    """It still exists, but runs nothing."""


@dataclass(frozen=True)
class Order:
    identity: Identity
    hostname: str
    size: Size
    enrolment_token: str | None = field(repr=False)


class Fault(Enum):
    QUOTA = auto()
    """There is no room for this size."""
    RATE = auto()
    """Too many calls, of any kind."""
    REFUSED = auto()
    UNKNOWN = auto()
    """Unlike the others, the call may have taken effect."""


class CloudError(Exception):
    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


class Provider(Protocol):
    """Each method raises `CloudError`, and touches only nodes that carry the tag."""

    def list_nodes(self, tag: str) -> list[CloudNode]:
        """All that exist, those on their way up or down too."""

    def create(self, tag: str, order: Order) -> None: ...

    def destroy(self, tag: str, identity: Identity) -> None:
        """A node that does not exist is no error."""
