"""Typed access to a Shardyard server: `Client` for users, `host.HostClient` for workers."""

from shardyard.client.api import Client
from shardyard.client.errors import (
    BadReplyError,
    FileError,
    RefusedError,
    SettingError,
    ShardyardError,
    UnavailableError,
)
from shardyard.client.job import Job
from shardyard.client.messages import (
    Attempt,
    BadTest,
    Command,
    Request,
    State,
    Status,
    Verdict,
    Wait,
)

__all__ = [
    "Attempt",
    "BadReplyError",
    "BadTest",
    "Client",
    "Command",
    "FileError",
    "Job",
    "RefusedError",
    "Request",
    "SettingError",
    "ShardyardError",
    "State",
    "Status",
    "UnavailableError",
    "Verdict",
    "Wait",
]
