"""The environment that a task starts with.

Of the worker's own variables only those named here are passed on, so its token and whatever
other secrets it was started with stay behind.
"""

from collections.abc import Mapping
from pathlib import Path

from shardyard.client.host import Task

_INHERITED = frozenset({"PATH", "HOME", "LANG", "LANGUAGE"})


def task_environment(
    task: Task, *, hostname: str, cache_dir: Path, worker_environment: Mapping[str, str]
) -> dict[str, str]:
    environment = {
        name: value
        for name, value in worker_environment.items()
        if name in _INHERITED or name.startswith("LC_")
    }
    environment |= {variable.key: variable.value for variable in task.env_vars}
    environment |= {
        "SHARDYARD_SHARD_INDEX": str(task.shard_index),
        "SHARDYARD_SHARD_COUNT": str(task.shard_count),
        "SHARDYARD_RUN_INDEX": str(task.run_index),
        "SHARDYARD_ATTEMPT_INDEX": str(task.attempt_index),
        "SHARDYARD_DEVICE_SERIALS": ",".join(task.device_serials),
        "SHARDYARD_HOST": hostname,
        "SHARDYARD_CACHE_DIR": str(cache_dir),
    }
    if task.shard_count > 1:
        # Test runners that follow Bazel's or GoogleTest's convention shard themselves by these.
        for prefix in ("TEST", "GTEST"):
            environment[f"{prefix}_SHARD_INDEX"] = str(task.shard_index)
            environment[f"{prefix}_TOTAL_SHARDS"] = str(task.shard_count)
    return environment
