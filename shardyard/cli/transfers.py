"""Shows how far a transfer has got, on a terminal. Elsewhere it is silent."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from shardyard.client.files.transfer import OnProgress, unwatched


@contextmanager
def watched(what: str) -> Iterator[OnProgress]:
    """The bar is on standard error, and is gone afterwards."""
    if sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from shardyard.cli.live import transfer_bar

        with transfer_bar(what) as on_progress:
            yield on_progress
    else:
        yield unwatched
