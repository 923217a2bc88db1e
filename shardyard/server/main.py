"""Runs the app under gunicorn, as one process with many threads.

SQLite has one writer, and threads that queue for it in one process are far steadier than processes
that retry. Gunicorn's main process only supervises that one.
"""

import logging
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter

from handlers.backends import open_service
from scheduler.data_folder import DataFolder
from scheduler.service import Service
from scheduler.settings import Settings
from scheduler.store.sqlite import SqliteStore
from scheduler.sweeper import Sweeper
from shardyard.server.listener import listen, url_of
from shardyard.server.local_worker import LocalWorker

_WORKING_THREADS = 32


def serve(
    settings: Settings, host: str, port: int, *, with_worker: bool, on_ready: Callable[[str], None]
) -> None:
    """Exits when told to stop. Raises `StartupError` before it has started anything."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    folder = DataFolder(settings.data)
    with folder.lock():
        SqliteStore(folder.database).close()  # A damaged one is reported here, in one line.
        listener = listen(host, port)
        url = url_of(listener)
        worker = LocalWorker(url, folder.path / "worker") if with_worker else None
        server = _Server(settings, listener.detach(), worker, lambda: on_ready(url))
        _Supervisor(server).run()


class _Server(BaseApplication):  # type: ignore[misc]
    """Everything but `__init__` and `load_config` runs in the serving process."""

    def __init__(
        self,
        settings: Settings,
        listener_descriptor: int,
        local_worker: LocalWorker | None,
        on_ready: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._listener_descriptor = listener_descriptor
        self.local_worker = local_worker
        self._on_ready = on_ready
        self._lifeline, self._lifeline_holder = os.pipe()
        self._running: tuple[Service, Sweeper] | None = None
        super().__init__()

    def load_config(self) -> None:
        threads = 2 * self._settings.max_waiters + _WORKING_THREADS  # Lease polls, status calls.
        options = {
            "bind": f"fd://{self._listener_descriptor}",
            "worker_class": "gthread",
            "workers": 1,
            "threads": threads,
            "worker_connections": threads + 2000,
            "keepalive": 75,
            "graceful_timeout": 10,
            "loglevel": "warning",
            "control_socket_disable": True,
            "forwarded_allow_ips": "",
            "post_worker_init": self._start,
            "worker_exit": self._stop,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        os.close(self._lifeline_holder)
        threading.Thread(target=self._die_with_supervisor, daemon=True).start()
        if self.local_worker:
            self.local_worker.close_in_child()
        service, app = open_service(self._settings)
        self._running = service, Sweeper(service)
        return app

    def _die_with_supervisor(self) -> None:
        """A killed server must not live on here, holding the port and the data folder."""
        os.read(self._lifeline, 1)
        os._exit(1)

    def _start(self, process: Any) -> None:
        assert self._running
        service, _ = self._running

        def stop_gracefully(*arguments: Any) -> None:
            process.handle_exit(*arguments)
            threading.Thread(
                target=service.end_waits
            ).start()  # It takes locks; a handler must not.

        signal.signal(signal.SIGTERM, stop_gracefully)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The supervisor hears Ctrl-C too.
        if process.age == 1:
            self._on_ready()

    def _stop(self, _supervisor: Any, _process: Any) -> None:
        if self._running:
            service, sweeper = self._running
            sweeper.stop()
            service.close()


class _Supervisor(Arbiter):  # type: ignore[misc]
    def handle_int(self) -> None:
        self.handle_term()

    def handle_hup(self) -> None:
        """Gunicorn would start a second serving process beside the first. The terminal has gone."""
        self.handle_term()

    def stop(self, graceful: bool = True) -> None:
        if self.app.local_worker:
            self.app.local_worker.stop()
        super().stop(graceful)
