"""The worker's devices and the attempts that hold them.

An attempt is on the roster from its lease until its final event has been taken. For that long it
gets heartbeats, and its devices are not offered.
"""

import threading
from collections.abc import Sequence

import msgspec

from shardyard.client.host import Device
from shardyard.worker.attempt import Attempt


class Roster:
    def __init__(self, devices: Sequence[Device]) -> None:
        self.changed = threading.Condition()
        self._devices = devices
        self._attempts: set[Attempt] = set()

    def add(self, attempt: Attempt) -> None:
        with self.changed:
            self._attempts.add(attempt)
            self.changed.notify_all()

    def remove(self, attempt: Attempt) -> None:
        with self.changed:
            self._attempts.remove(attempt)
            self.changed.notify_all()

    def attempts(self) -> list[Attempt]:
        with self.changed:
            return list(self._attempts)

    def free_devices(self) -> list[Device]:
        held = self._held_serials()
        return [device for device in self._devices if device.device_serial not in held]

    def snapshot(self) -> list[Device]:
        """Every device, in its present state."""
        held = self._held_serials()
        return [
            msgspec.structs.replace(device, state="Allocated")
            if device.device_serial in held
            else device
            for device in self._devices
        ]

    def _held_serials(self) -> set[str]:
        return {serial for attempt in self.attempts() for serial in attempt.task.device_serials}
