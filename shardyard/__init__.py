"""What people run: the Python client, the worker and the command line.

Importing this package loads the client and nothing of the server.
"""

from shardyard.client import (
    Attempt,
    BadReplyError,
    BadTest,
    Client,
    Command,
    FileError,
    Job,
    RefusedError,
    Request,
    SettingError,
    ShardyardError,
    State,
    Status,
    UnavailableError,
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
