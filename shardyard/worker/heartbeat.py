"""Tells the server, at the pace that it asks for, that the worker and its attempts are alive.

A beat does not depend on what a task prints or on how its upload is going. Its reply is how the
worker learns of a cancel.
"""

import threading
import time

from shardyard.client.errors import ShardyardError
from shardyard.client.host import Event, HostClient
from shardyard.worker.attempt import STOPPED_BY_SERVER
from shardyard.worker.courier import Courier
from shardyard.worker.roster import Roster

_BEATS_PER_SNAPSHOT = 5


class Heartbeat:
    def __init__(self, host: HostClient, courier: Courier, roster: Roster) -> None:
        self.speaks_for_host = True
        self._host = host
        self._courier = courier
        self._roster = roster
        self._changed = threading.Condition()
        self._period_seconds = 1.0  # Until the server has said.
        self._is_closed = False

    def set_period(self, seconds: float) -> None:
        with self._changed:
            if seconds != self._period_seconds:
                self._period_seconds = seconds
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def run(self) -> None:
        """Beats until closed. A beat that fails is not repeated: the next one says it better."""
        beats_to_snapshot = 0
        while not self._is_closed:
            began_at = time.monotonic()
            try:
                self._beat_for_attempts()
                if beats_to_snapshot <= 0 and self.speaks_for_host:
                    self._host.report_devices(self._roster.snapshot())
                    beats_to_snapshot = _BEATS_PER_SNAPSHOT
            except ShardyardError as error:
                self._courier.note_failure(error)
            beats_to_snapshot -= 1
            with self._changed:
                if not self._is_closed:
                    self._changed.wait(began_at + self._period_seconds - time.monotonic())

    def _beat_for_attempts(self) -> None:
        if attempts := self._roster.attempts():
            tasks = [attempt.task for attempt in attempts]
            stop_ids = self._host.report(Event("TestRunInProgress"), tasks)
            self._courier.note_success()
            for attempt in attempts:
                if attempt.task.attempt_id in stop_ids:
                    attempt.stop(STOPPED_BY_SERVER)
