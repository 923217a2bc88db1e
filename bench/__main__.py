"""`python -m bench [NAME...]`: prints each figure beside its target, and fails if one is missed."""

import importlib
import pkgutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

import bench

NAMES = [
    module.name
    for module in pkgutil.iter_modules(bench.__path__)
    if not module.ispkg and not module.name.startswith("_")
]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all of them. Their data goes under TMPDIR."""
    misses = 0
    for name in names or NAMES:
        module = importlib.import_module(f"bench.{name}")
        title = (module.__doc__ or "").partition("\n")[0]
        click.echo(f"{name}: {title}")
        with TemporaryDirectory(prefix="shardyard-bench-") as folder:
            for figure in module.measure(Path(folder)):
                click.echo(f"  {figure}")
                misses += figure.is_miss
        click.echo()
    click.echo(f"{misses} target(s) missed." if misses else "Every target is met.")
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
