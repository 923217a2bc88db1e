"""`shardyard serve`. Server code is loaded only when it runs, so other commands start quickly."""

import os
import shlex
import sys

import click

_DEFAULT_PORT = 8080


@click.command(epilog="\b\nExample:\n  shardyard serve --with-worker")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=_DEFAULT_PORT,
    show_default=True,
    help="The port to listen on; 0 takes any free one.",
)
@click.option(
    "--data",
    metavar="DIR",
    help="Where to keep everything.  [default: SHARDYARD_DATA, or shardyard-data]",
)
@click.option("--with-worker", is_flag=True, help="Also run a worker on this machine.")
def serve(host: str, port: int, data: str | None, with_worker: bool) -> None:
    """Run the service. SIGTERM or Ctrl-C stops it cleanly."""
    from scheduler.errors import StartupError
    from scheduler.settings import Settings
    from shardyard.server import main

    def announce(url: str) -> None:
        click.echo(f"Shardyard is listening on {url}\n\n{_next_steps(url, with_worker)}\n")

    try:
        settings = Settings.from_environment(os.environ, **({"data": data} if data else {}))
        main.serve(settings, host, port, with_worker=with_worker, on_ready=announce)
    except StartupError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)


def _next_steps(url: str, has_worker: bool) -> str:
    program = shlex.quote(sys.argv[0]) if sys.argv[0].endswith("shardyard") else "shardyard"
    server = "" if url == f"http://127.0.0.1:{_DEFAULT_PORT}" else f" --server {url}"
    steps = [
        *([] if has_worker else [f"worker{server}"]),
        f"run{server} --shards 4 -- sh -c 'echo shard $SHARDYARD_SHARD_INDEX'",
        f"list{server}",
    ]
    return "\n".join(["In another terminal, try:", *(f"  {program} {step}" for step in steps)])
