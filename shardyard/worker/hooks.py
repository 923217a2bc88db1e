"""Runs one of a device's hooks to its end, and says how it failed if it did."""

import os
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from shardyard.worker import outcome
from shardyard.worker.devices import Hook
from shardyard.worker.process import Keepers, Launch, ProcessTree

_GRACE_SECONDS = 2
_COPY_SECONDS = 0.25
_REASON_BYTES = 700
_CHUNK_BYTES = 64 * 1024


class _Output:
    """What a hook prints. It goes on to the task's log, if there is one, under a heading."""

    def __init__(self, fd: int, log_fd: int | None, heading: str) -> None:
        self._fd = fd
        self._log_fd = log_fd
        self._heading = heading.encode()
        self._copied_bytes = 0

    def copy(self) -> None:
        if self._log_fd is not None:
            with os.fdopen(self._log_fd, "wb", closefd=False) as log:
                for offset in range(self._copied_bytes, os.fstat(self._fd).st_size, _CHUNK_BYTES):
                    chunk = os.pread(self._fd, _CHUNK_BYTES, offset)
                    log.write(chunk if offset else self._heading + chunk)
                    self._copied_bytes += len(chunk)

    def last_words(self) -> str:
        start = max(os.fstat(self._fd).st_size - _REASON_BYTES, 0)
        return " ".join(os.pread(self._fd, _REASON_BYTES, start).decode(errors="replace").split())


def run(
    keepers: Keepers,
    hook: Hook,
    cwd: Path,
    environment: Mapping[str, str],
    log_fd: int | None = None,
    on_start: Callable[[ProcessTree], None] = lambda _: None,
) -> str | None:
    """Returns nothing for success, and else a reason that ends with the hook's last output."""
    heading = f"[shardyard: the {hook.name} hook of {environment['SHARDYARD_DEVICE_SERIAL']}]\n"
    try:
        with tempfile.TemporaryFile() as file:
            output = _Output(file.fileno(), log_fd, heading)
            processes = keepers.start(Launch(hook.argv, cwd, environment, file.fileno()))
            on_start(processes)
            problem = _wait(processes, hook, output)
            output.copy()
            last_words = output.last_words()
    except (OSError, ValueError) as error:
        return f"The {hook.name} hook cannot be started: {outcome.reason(error)}."
    if problem is None:
        return None
    return f"The {hook.name} hook {problem}" + (f": {last_words}" if last_words else ".")


def _wait(processes: ProcessTree, hook: Hook, output: _Output) -> str | None:
    ends_at = time.monotonic() + hook.timeout_seconds
    while (seconds_left := ends_at - time.monotonic()) > 0:
        if ended := processes.wait_up_to(min(seconds_left, _COPY_SECONDS)):
            return f"failed with status {ended.code}" if ended.code else None
        output.copy()
    processes.terminate(_GRACE_SECONDS)
    processes.wait()
    return f"timed out after {hook.timeout_seconds:g} s"
