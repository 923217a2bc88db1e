"""How a part of a stress run can end."""

from enum import StrEnum

from msgspec import Struct


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


class Outcome(Struct, frozen=True):
    status: Status
    seconds: float
    reason: str = ""


class CheckError(Exception):
    """The deployment did something wrong."""


class NoHostError(Exception):
    """No host could ever run the scenario, so it shows nothing either way."""


def check(condition: object, otherwise: str) -> None:
    if not condition:
        raise CheckError(otherwise)


def reason(error: Exception) -> str:
    return str(error) or type(error).__name__
