"""`worker` turns this machine into a host."""

import logging
import os
import socket
from collections.abc import Sequence
from pathlib import Path

import click

from shardyard.cli import options
from shardyard.cli.text import printable
from shardyard.client.job import DEFAULT_CLUSTER

_SHARED_WORK_DIR = Path("/var/cache/shardyard/worker")  # Others cannot enter root's home.


class _LogFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {printable(record.message)}"


@click.command()
@click.option("--name", metavar="HOST", help="Unique among workers.  [default: the host name]")
@click.option("--cluster", default=DEFAULT_CLUSTER, show_default=True, help="The cluster to serve.")
@click.option(
    "--slots",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="How many tasks to run at once.  [default: one for each CPU]",
)
@click.option(
    "-d",
    "--dimension",
    "dimensions",
    type=options.pair,
    multiple=True,
    metavar="KEY=VALUE",
    help="What this worker has, for `run -d` to ask for. Repeatable.",
)
@click.option(
    "--work-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where tasks run.  [default: ~/.cache/shardyard/worker; with --task-user, in /var/cache]",
)
@click.option(
    "--task-user",
    metavar="NAME",
    help="Run tasks as this user, who cannot read the worker's token. Needs root.",
)
@click.option(
    "--grace",
    "grace_seconds",
    type=options.duration,
    default="5s",
    show_default=True,
    help="How long a task that is being stopped has between SIGTERM and SIGKILL.",
)
@click.option("--drain-on-eof", is_flag=True, hidden=True)
@options.server_option
def worker(
    name: str | None,
    cluster: str,
    slots: int | None,
    dimensions: Sequence[tuple[str, str]],
    work_dir: Path | None,
    task_user: str | None,
    grace_seconds: float,
    drain_on_eof: bool,
    server: str | None,
) -> None:
    """Lease tasks and run them on this machine.

    SIGTERM lets the running tasks finish. A second one, or Ctrl-C, stops them and hands them back.

    \b
    Example:
      shardyard worker --slots 4 -d os=linux
    """
    from shardyard.worker import Worker, WorkerConfig
    from shardyard.worker.task_user import TaskUser

    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    config = WorkerConfig(
        server=server,
        ca=options.ca(),
        name=name or socket.gethostname(),
        cluster=cluster,
        slots=slots or _usable_cpus(),
        dimensions=dict(dimensions),
        work_dir=work_dir or (_SHARED_WORK_DIR if task_user else _default_work_dir()),
        task_user=TaskUser.named(task_user) if task_user else None,
        grace_seconds=grace_seconds,
    )
    try:
        Worker(config).run(drain_on_eof=drain_on_eof)
    except OSError as error:
        raise click.UsageError(f"Cannot work in {config.work_dir}: {error.strerror}.") from error


def _usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _default_work_dir() -> Path:
    try:
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    except RuntimeError:
        raise click.UsageError("This user has no home folder, so give --work-dir.") from None
    return Path(cache, "shardyard", "worker")


COMMANDS = [worker]
