"""A job as its owner describes it, and the submission that says the same to the server.

Nothing that the server checks is checked here, so that the two cannot disagree.
"""

import getpass
import math
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

DEFAULT_CLUSTER = "default"
DEFAULT_RUN_TARGET = "local"
DEFAULT_DEADLINE_SECONDS = 6 * 3600


@dataclass(frozen=True)
class Job:
    """A program to run, and how. The fields are the options of `shardyard run`."""

    command: Sequence[str]
    _: KW_ONLY
    name: str | None = None
    tags: Sequence[str] = ()
    user: str | None = None
    shards: int = 1
    runs: int = 1
    retries: int = 0
    env: Mapping[str, str] = field(default_factory=dict)
    priority: int = 0
    max_concurrent: int | None = None
    deadline_seconds: float = DEFAULT_DEADLINE_SECONDS
    timeout_seconds: float | None = None
    cluster: str = DEFAULT_CLUSTER
    run_target: str = DEFAULT_RUN_TARGET
    dimensions: Sequence[str] = ()
    tradefed: bool = False

    def __post_init__(self) -> None:
        # A string is a sequence of strings too, and would be sent letter by letter.
        for name in ("command", "tags", "dimensions"):
            if isinstance(getattr(self, name), str):
                raise TypeError(f"{name} is a list of strings, not one string.")
        if self.tradefed and (self.env or self.timeout_seconds):
            ignored = "env" if self.env else "timeout"
            raise ValueError(f"A Tradefed host would ignore the {ignored} option.")

    def submission(self) -> dict[str, object]:
        """The body of a `new_multi_command_request` call."""
        command_info = _without_unset(
            command_line=shlex.join(self.command) if self.tradefed else None,
            argv=None if self.tradefed else list(self.command),
            cluster=self.cluster,
            run_target=self.run_target,
            run_count=self.runs,
            shard_count=self.shards,
            test_bench_attributes=list(self.dimensions),
        )
        # Times round up, since to the server 0 means that none was given.
        timeout_millis = math.ceil(self.timeout_seconds * 1000) if self.timeout_seconds else None
        return _without_unset(
            user=self.user,
            name=self.name,
            tags=list(self.tags),
            priority=self.priority,
            queue_timeout_seconds=math.ceil(self.deadline_seconds),
            max_retry_on_test_failures=self.retries,
            max_concurrent_tasks=self.max_concurrent,
            test_environment=_without_unset(
                env_vars=[{"key": key, "value": value} for key, value in self.env.items()],
                invocation_timeout_millis=timeout_millis,
            ),
            command_infos=[command_info],
        )


def _without_unset(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def login_name() -> str:
    try:
        return getpass.getuser().encode(errors="replace").decode()
    except (KeyError, OSError):  # Containers often run as a user id that has no name.
        return f"uid-{os.getuid()}"
