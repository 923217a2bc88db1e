"""The final event for each way in which an attempt can end.

The event decides who pays. A completion is the test's own result. `ExecuteFailed` blames the host
and is retried; a `ConfigurationError` blames the request and is not; `Unleased` blames no one.
"""

import errno
import os
import signal

from shardyard.client.host import Event

# What `exec` says of a program or arguments that would fail on any other host too.
_REQUEST_FAULTS = frozenset(
    {
        errno.E2BIG,
        errno.EACCES,
        errno.EISDIR,
        errno.ELOOP,
        errno.ENAMETOOLONG,
        errno.ENOENT,
        errno.ENOEXEC,
        errno.ENOTDIR,
    }
)


def exited(exit_code: int) -> Event:
    if exit_code == 0:
        return Event("InvocationCompleted", {"exit_code": "0"})
    if exit_code == os.EX_TEMPFAIL:
        error = f"Exit status {exit_code}, which says that the device or host is at fault."
        return Event("ExecuteFailed", {"exit_code": str(exit_code), "error": error})
    if exit_code < 0:
        return _failed(exit_code, f"Killed by {_signal_name(-exit_code)}.")
    return _failed(exit_code, f"Exit status {exit_code}.")


def timed_out(exit_code: int, timeout_seconds: float) -> Event:
    """A failure even with exit status 0, which many programs give on SIGTERM."""
    return _failed(exit_code, f"Timed out after {timeout_seconds:g} s.")


def handed_back(reason: str) -> Event:
    return Event("Unleased", {"summary": reason})


def host_fault(what: str, error: Exception) -> Event:
    return Event("ExecuteFailed", {"error": f"{what}: {_reason(error)}."})


def not_started(program: str, error: OSError | ValueError) -> Event:
    what = f"Cannot start {program[:200]!r}"
    if isinstance(error, OSError) and error.errno not in _REQUEST_FAULTS:
        return host_fault(what, error)
    message = f"{what}: {_reason(error)}."
    if isinstance(error, FileNotFoundError):
        if " " in program:
            message += " A task runs without a shell; for one, use sh -c '...'."
        elif "/" not in program:
            message += " It is not on the worker's PATH."
        elif not program.startswith("/"):
            message += " A task starts in an empty folder."
    return Event("ConfigurationError", {"error": message, "error_status": "CUSTOMER_ISSUE"})


def _failed(exit_code: int, summary: str) -> Event:
    # There is no `error` here: that key would turn a failed test into a fault of the lab.
    data = {"exit_code": str(exit_code), "failed_test_run_count": "1", "summary": summary}
    return Event("InvocationCompleted", data)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _reason(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
