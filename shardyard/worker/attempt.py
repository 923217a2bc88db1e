"""One attempt at a task: confirm, run, upload the output, report the end.

The order is what matters. The process starts only after the server has confirmed that the attempt
still stands, since a lease left unconfirmed goes to another host. The final event goes only after
the processes are gone and the output is uploaded, since it frees the devices and closes the log.
"""

import logging
import os
import threading
from contextlib import ExitStack

from shardyard.client.errors import ShardyardError
from shardyard.client.host import Event, HostClient, Task
from shardyard.worker import outcome
from shardyard.worker.courier import Courier
from shardyard.worker.environment import task_environment
from shardyard.worker.folders import AttemptFolder, WorkFolder
from shardyard.worker.output import Recorder, Uploader
from shardyard.worker.process import ProcessGroup

STOPPED_BY_SERVER = "Stopped at the server's request."

_log = logging.getLogger(__name__)


class Attempt:
    """`run` takes a thread of its own. The other methods may be called from any."""

    def __init__(
        self,
        task: Task,
        host: HostClient,
        courier: Courier,
        work_folder: WorkFolder,
        grace_seconds: float,
    ) -> None:
        self.task = task
        self._host = host
        self._courier = courier
        self._work_folder = work_folder
        self._grace_seconds = grace_seconds
        self._lock = threading.Lock()  # Makes a stop come wholly before or after the start.
        self._stop_reason: str | None = None
        self._has_timed_out = False
        self._folder: AttemptFolder | None = None
        self._process: ProcessGroup | None = None
        self._uploader: Uploader | None = None

    def run(self) -> None:
        try:
            if self._stop_reason is None and self._report(Event("InvocationStarted")):
                self.stop(STOPPED_BY_SERVER)
            ending = self._execute()
            self._report(ending)
            result = ending.data.get("summary") or ending.data.get("error") or "Passed."
            _log.info("Task %s: %s", self.task.task_id, result)
        except ShardyardError as error:
            _log.error("Task %s could not be reported. %s", self.task.task_id, error)
        finally:
            self.remove_folder()

    def stop(self, reason: str) -> None:
        """Hands the task back, unless its program has already ended and so has a result."""
        with self._lock:
            if self._process is None or self._process.terminate(self._grace_seconds):
                self._stop_reason = self._stop_reason or reason

    def abandon_output(self) -> None:
        """Lets the final event go ahead of any output that is still to be uploaded."""
        if self._uploader:
            self._uploader.abandon()

    def remove_folder(self) -> None:
        if self._folder:
            self._folder.remove()

    def _execute(self) -> Event:
        with ExitStack() as stack:
            try:
                folder = self._folder = self._work_folder.new_attempt()
                folder.output.touch(0o600)
                self._uploader = Uploader(folder.output, self._send_output)
                stack.callback(self._uploader.finish)
                recorder = Recorder(folder.output)
                stack.callback(recorder.close)
            except (OSError, RuntimeError) as error:  # The latter: no thread can be started.
                return outcome.host_fault("Cannot set up the task on the worker", error)
            ending = self._run_program(folder, recorder.input_fd)
        if recorder.error and self._stop_reason is None:
            return outcome.host_fault("Cannot store the task's output", recorder.error)
        return ending

    def _run_program(self, folder: AttemptFolder, output_fd: int) -> Event:
        user = self._work_folder.task_user
        environment = task_environment(
            self.task,
            hostname=self._host.hostname,
            cache_dir=self._work_folder.cache,
            worker_environment=os.environ | ({"HOME": user.home} if user else {}),
        )
        with self._lock:
            if self._stop_reason:
                return outcome.handed_back(self._stop_reason)
            try:
                process = self._process = ProcessGroup(
                    self.task.argv,
                    cwd=folder.work,
                    environment=environment,
                    output_fd=output_fd,
                    user=user,
                )
            except (OSError, ValueError) as error:
                return outcome.not_started(self.task.argv[0], error)
        _log.info("Task %s started on %s.", self.task.task_id, ", ".join(self.task.device_serials))

        timeout_seconds = min(self.task.invocation_timeout_millis / 1000, threading.TIMEOUT_MAX)
        timer = threading.Timer(timeout_seconds, self._time_out, [process])
        timer.daemon = True
        if timeout_seconds > 0:
            timer.start()
        exit_code = process.wait()
        timer.cancel()

        with self._lock:
            if self._stop_reason:
                return outcome.handed_back(self._stop_reason)
            if self._has_timed_out:
                return outcome.timed_out(exit_code, timeout_seconds)
            return outcome.exited(exit_code)

    def _time_out(self, process: ProcessGroup) -> None:
        with self._lock:
            self._has_timed_out = process.terminate(self._grace_seconds)

    def _send_output(self, offset: int, chunk: bytes) -> None:
        self._courier.deliver(lambda: self._host.append_log(self.task, offset, chunk))

    def _report(self, event: Event) -> bool:
        """Returns whether the server wants the attempt stopped."""
        stop_ids = self._courier.deliver(lambda: self._host.report(event, [self.task]))
        return self.task.attempt_id in stop_ids
