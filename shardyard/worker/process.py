"""A task's program and the process group that it leads.

When `wait` returns, no process of the group is running.
"""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from shardyard.worker.task_user import TaskUser

# SIGKILL cannot end a process that is stuck in the kernel, on a hung USB device for instance.
_KILL_WAIT_SECONDS = 2.0


class ProcessGroup:
    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        environment: Mapping[str, str],
        output_fd: int,
        user: TaskUser | None = None,
    ) -> None:
        if user:
            user.give(output_fd)  # Or it could not open /dev/stdout.
        self._leader = subprocess.Popen(
            argv,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output_fd,
            stderr=output_fd,
            # This also takes it off the worker's terminal, whose Ctrl-C is for the worker alone.
            start_new_session=True,
            **(user.process_options if user else {}),
        )
        self._lock = threading.Lock()
        self._has_exited = False
        self._killer: threading.Timer | None = None
        self._kill_at = 0.0

    def terminate(self, grace_seconds: float) -> bool:
        """Sends SIGTERM now and SIGKILL after the grace, without blocking.

        Returns false, having done nothing, if the program has exited or is being terminated.
        """
        with self._lock:
            if self._has_exited or self._killer:
                return False
            self._signal(signal.SIGTERM)
            self._kill_at = time.monotonic() + grace_seconds
            self._killer = threading.Timer(grace_seconds, self._signal, [signal.SIGKILL])
            self._killer.daemon = True
            self._killer.start()
            return True

    def wait(self) -> int:
        """Returns the program's exit status, which is negative for a signal."""
        exit_code = self._leader.wait()
        with self._lock:
            self._has_exited = True
        if self._killer:
            self._killer.cancel()
            # A wrapper script dies at once. The runner under it still gets its time to clean up.
            self._wait_until_empty(self._kill_at)
        if self._signal(signal.SIGKILL):
            self._wait_until_empty(time.monotonic() + _KILL_WAIT_SECONDS)
        return exit_code

    def _signal(self, number: int) -> bool:
        """Returns whether the group had a member to take the signal."""
        try:
            os.killpg(self._leader.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def _wait_until_empty(self, deadline: float) -> None:
        # Only its parent can wait for a process, so the leader's descendants have to be polled.
        pause_seconds = 0.001
        while self._has_running_member() and time.monotonic() < deadline:
            time.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, 0.05)

    def _has_running_member(self) -> bool:
        if not self._signal(0):
            return False
        # A zombie takes signals too, and in a container without an init it stays for good.
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                in_group = os.getpgid(pid) == self._leader.pid
                if in_group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    return True
        return False
