"""A change of state, as it is told to the log and the metrics. It is never stored."""

from enum import StrEnum

from scheduler.records.base import Value
from scheduler.records.enums import State, Verdict


class Subject(StrEnum):
    REQUEST = "request"
    COMMAND = "command"
    ATTEMPT = "attempt"


class Change(Value, kw_only=True):
    kind: Subject
    request_id: int
    command_id: int | None = None
    attempt_id: str | None = None
    old_state: State | None = None
    """None for a request that was just submitted, or an attempt that was just opened."""
    new_state: State
    verdict: Verdict | None = None
    """Of a request or command that is now final."""

    hostname: str | None = None
    failing: bool = False
    """The attempt completed, and reported a failed test or run."""
    cluster: str | None = None
    """With the run target, known as an attempt opens, and as it ends unless its command has."""
    run_target: str | None = None
    waited_seconds: float | None = None
    """From the release of a task to its first lease."""
