"""What a worker is told when it starts, and the devices that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shardyard.client.host import Device, KeyValue
from shardyard.client.job import DEFAULT_RUN_TARGET
from shardyard.worker.task_user import TaskUser


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    server: str | None
    ca: str | None
    name: str
    cluster: str
    slots: int
    dimensions: Mapping[str, str]
    work_dir: Path
    task_user: TaskUser | None
    grace_seconds: float

    def devices(self) -> list[Device]:
        """One device for each slot."""
        extra_info = [KeyValue(key, value) for key, value in self.dimensions.items()]
        return [
            Device(f"{self.name}:slot-{index}", DEFAULT_RUN_TARGET, extra_info=extra_info)
            for index in range(self.slots)
        ]
