"""Runs the app under gunicorn, as one process with many threads.

SQLite has one writer, and threads that queue for it in one process are far steadier than processes
that retry. Gunicorn's main process only supervises that one.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import msgspec
from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter

from handlers.backends import open_service, open_store
from scheduler import tokens
from scheduler.data_folder import DataFolder
from scheduler.service import Service
from scheduler.settings import Settings
from scheduler.sweeper import Sweeper
from shardyard.server import logs
from shardyard.server.listener import Address, Listener
from shardyard.server.local_worker import HOSTNAME, LocalWorker, WorkerOptions

_WORKING_THREADS = 32


@dataclass(frozen=True)
class Ready:
    url: str
    is_open: bool
    lacks_first_token: bool
    is_exposed_without_tls: bool


def serve(
    settings: Settings,
    address: Address,
    worker_options: WorkerOptions | None,
    on_ready: Callable[[Ready], None],
) -> None:
    """Exits when told to stop. Raises `StartupError` before it has started anything."""
    logs.configure()
    folder = DataFolder(settings.data)
    with folder.lock():
        listener = Listener(address)
        if not listener.is_loopback:
            settings = msgspec.structs.replace(settings, require_tokens=True)
        if worker_options:
            worker_options.check(is_reachable=settings.behind_proxy or not listener.is_loopback)

        worker = None
        with closing(open_store(settings)) as store:
            has_tokens = tokens.ever_made(store)
            if worker_options:
                token = tokens.create_for_local_worker(store, HOSTNAME, time.time())
                worker = LocalWorker(listener, token, worker_options.arguments(folder.path))
        ready = Ready(
            url=listener.url,
            is_open=not (has_tokens or settings.tokens_required),
            lacks_first_token=settings.tokens_required and not has_tokens,
            is_exposed_without_tls=not (listener.is_loopback or listener.tls),
        )
        _Supervisor(_Server(settings, listener, worker, lambda: on_ready(ready))).run()


class _Server(BaseApplication):  # type: ignore[misc]
    """Everything but `__init__` and `load_config` runs in the serving process."""

    def __init__(
        self,
        settings: Settings,
        listener: Listener,
        local_worker: LocalWorker | None,
        on_ready: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._listener = listener
        self.local_worker = local_worker
        self._on_ready = on_ready
        self._lifeline, self._lifeline_holder = os.pipe()
        self._running: tuple[Service, Sweeper] | None = None
        super().__init__()

    def load_config(self) -> None:
        threads = 2 * self._settings.max_waiters + _WORKING_THREADS  # Lease polls, status calls.
        options = {
            "bind": f"fd://{self._listener.socket.detach()}",
            "worker_class": "gthread",
            "workers": 1,
            "threads": threads,
            "worker_connections": threads + 2000,
            "keepalive": 75,
            "graceful_timeout": 10,
            "logger_class": logs.GunicornLogger,
            "control_socket_disable": True,
            "forwarded_allow_ips": "",
            "post_worker_init": self._start,
            "worker_exit": self._stop,
        }
        if tls := self._listener.tls:
            options |= {"certfile": str(tls.cert_file), "ssl_context": lambda _, __: tls.context}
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
