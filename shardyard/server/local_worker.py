"""The worker that `serve --with-worker` runs beside the server."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_STOP_SECONDS = 20


class LocalWorker:
    """If the server is killed the worker's input ends, and it drains.

    Its running tasks then report to the next server, instead of being lost and run again.
    """

    def __init__(self, url: str, work_dir: Path) -> None:
        options = ["--server", url, "--work-dir", str(work_dir), "--drain-on-eof"]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "shardyard", "worker", *options],
            stdin=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C reaches the server alone, which stops things in order.
        )

    def close_in_child(self) -> None:
        """After a fork, so that only the server's main process keeps the worker's input open."""
        assert self._process.stdin
        self._process.stdin.close()

    def stop(self) -> None:
        """Has it hand its tasks back, while the server can still hear that."""
        self._process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        self._process.kill()
