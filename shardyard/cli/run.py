"""`trigger` submits a job, `collect` waits for results, and `run` does both.

An interrupt cancels what `run` started, and never what `collect` was only watching.
"""

import contextlib
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import click

from shardyard.cli import options
from shardyard.cli.collector import Collector
from shardyard.cli.exit_status import ExitStatus, worst
from shardyard.cli.progress import open_progress
from shardyard.cli.text import note, plural, print_json, printable, shorten
from shardyard.client import Client, Job, ShardyardError
from shardyard.client.job import DEFAULT_CLUSTER, DEFAULT_DEADLINE_SECONDS, DEFAULT_RUN_TARGET

_CANCEL_PATIENCE_SECONDS = 5
_COUNT = click.IntRange(min=1)

# Everything from the program's name onwards belongs to the program.
_JOB_CONTEXT = {"allow_interspersed_args": False, "show_default": True}

# Each is named after the field of `Job` that it sets.
_JOB_OPTIONS: list[Callable[[Callable[..., None]], Callable[..., None]]] = [
    click.option("--name", help="A name to know the request by."),
    click.option("--tag", "tags", multiple=True, help="A label for the request. Repeatable."),
    click.option("--user", metavar="NAME", help="Whose request it is. Only an admin may say."),
    click.option("--shards", type=_COUNT, default=1, metavar="N", help="Split it into N shards."),
    click.option("--runs", type=_COUNT, default=1, metavar="N", help="Run each shard N times."),
    click.option(
        "--retries",
        type=click.IntRange(min=0),
        default=0,
        metavar="N",
        help="Run a shard again, up to N times, if it fails.",
    ),
    click.option(
        "--env",
        type=options.pair,
        multiple=True,
        metavar="KEY=VALUE",
        help="A variable for the task's environment. Repeatable.",
    ),
    click.option("--priority", default=0, metavar="N", help="From 0 to 1000; higher goes first."),
    click.option(
        "--max-concurrent", type=_COUNT, metavar="N", help="Run N shards at most at once."
    ),
    click.option(
        "--deadline",
        "deadline_seconds",
        type=options.duration,
        default=f"{DEFAULT_DEADLINE_SECONDS // 3600}h",
        help="Give up on a shard that has waited this long for a device.",
    ),
    click.option(
        "--timeout",
        "timeout_seconds",
        type=options.duration,
        help="Stop and fail a shard that has run this long.",
    ),
    click.option("--cluster", default=DEFAULT_CLUSTER, help="The cluster to run in."),
    click.option("--run-target", default=DEFAULT_RUN_TARGET, help="The kind of device to run on."),
    click.option(
        "-d",
        "--dimension",
        "dimensions",
        multiple=True,
        metavar="KEY=VALUE",
        help="What the device must have. Also with != < <= > >=. Repeatable.",
    ),
    click.option("--tradefed", is_flag=True, help="COMMAND is a command line for a Tradefed host."),
    options.server_option,
    options.patience_option,
    options.json_option,
    click.argument("command", nargs=-1, required=True, metavar="-- COMMAND..."),
]


def _job_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_JOB_OPTIONS):
        function = option(function)
    return function


@click.command(context_settings=_JOB_CONTEXT)
@_job_options
def run(server: str | None, patience_seconds: float, as_json: bool, **fields: Any) -> None:
    """Run a command on the lab's workers and wait for the verdict.

    It runs without a shell, in an empty folder. In its arguments {shard_index}, {shard_number} and
    {shard_count} are replaced. Ctrl-C cancels it.

    \b
    Example:
      shardyard run --shards 4 -- sh -c 'echo shard $SHARDYARD_SHARD_INDEX'
    """
    job = _job(fields)
    client = options.connect(server, patience_seconds)
    _on_interrupt(signal.default_int_handler)
    client.ping()
    request_id = None
    try:
        with _first_interrupt_deferred():
            request_id = client.submit(job)
        command = shorten(printable(shlex.join(job.command)), 100)
        click.echo(f"Request {request_id}: {plural(job.shards, 'shard')} of {command}", err=as_json)
        _collect(client, [request_id], as_json)
    except KeyboardInterrupt:
        if request_id:
            _cancel(client.server, request_id)
        raise


@click.command(context_settings=_JOB_CONTEXT)
@_job_options
def trigger(server: str | None, patience_seconds: float, as_json: bool, **fields: Any) -> None:
    """Submit a command as `run` does, and print the request's id.

    \b
    Example:
      id=$(shardyard trigger --shards 4 -- /opt/tests/run --shard {shard_index})
      shardyard collect $id
    """
    job = _job(fields)
    request_id = options.connect(server, patience_seconds).submit(job)
    if as_json:
        print_json({"requests": [{"id": request_id}]})
    else:
        click.echo(request_id)


@click.command()
@click.argument("request_ids", nargs=-1, required=True, type=options.request_id, metavar="ID...")
@options.server_option
@options.patience_option
@options.json_option
def collect(
    request_ids: Sequence[str], server: str | None, patience_seconds: float, as_json: bool
) -> None:
    """Wait for requests and report their results. Ctrl-C leaves them running.

    \b
    Example:
      shardyard collect 41 42
    """
    _on_interrupt(signal.default_int_handler)
    _collect(options.connect(server, patience_seconds), request_ids, as_json)


def _job(fields: dict[str, Any]) -> Job:
    fields |= {"env": dict(fields["env"]), "dimensions": _last_of_each_key(fields["dimensions"])}
    try:
        return Job(**fields)
    except ValueError as error:
        raise click.UsageError(str(error)) from error


def _last_of_each_key(dimensions: Sequence[str]) -> list[str]:
    """Lets `-d os=mac` override an earlier `-d os=linux`. Other conditions add up."""
    conditions = {}
    for dimension in dimensions:
        key = dimension.partition("=")[0].strip()
        conditions[dimension if key.endswith(("!", "<", ">")) else key] = dimension
    return list(conditions.values())


def _collect(client: Client, request_ids: Sequence[str], as_json: bool) -> NoReturn:
    with open_progress(to_stderr=as_json) as progress:
        results = Collector(client, progress, request_ids).collect()
    verdict = worst(result.status.verdict for result in results)
    if as_json:
        print_json({"verdict": verdict, "requests": [result.as_json() for result in results]})
    sys.exit(ExitStatus.of(verdict))


def _on_interrupt(handler: Callable[..., None]) -> None:
    """SIGTERM counts as Ctrl-C, since that is how a CI system cancels a job."""
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def _first_interrupt_deferred() -> Iterator[None]:
    """Lets a submission finish, since only its reply says what there is to cancel."""
    interrupts = 0

    def defer(*_: object) -> None:
        nonlocal interrupts
        interrupts += 1
        if interrupts > 1:
            raise KeyboardInterrupt

    _on_interrupt(defer)
    try:
        yield
    finally:
        _on_interrupt(signal.default_int_handler)
    if interrupts:
        raise KeyboardInterrupt


def _cancel(server: str, request_id: str) -> None:
    try:
        before = options.connect(server, _CANCEL_PATIENCE_SECONDS).cancel(request_id)
    except ShardyardError as error:
        note(f"Request {request_id} was not canceled. {printable(str(error))}")
        note(f"To try again: {options.follow_up(f'cancel {request_id}')}")
    else:
        ending = "had already ended" if before.state.is_final else "was canceled"
        note(f"Interrupted. Request {request_id} {ending}.")


COMMANDS = [run, trigger, collect]
