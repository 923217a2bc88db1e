"""Runs the sweeps on a timer, where there is no cron to call them."""

import logging
import threading
from collections.abc import Callable

from scheduler import timeouts
from scheduler.errors import UnavailableError
from scheduler.service import Service

log = logging.getLogger(__name__)


class Sweeper:
    """A thread for each sweep, so that slow deliveries never delay a timeout."""

    def __init__(self, service: Service) -> None:
        self._period_seconds = service.settings.sweep_seconds
        self._stopping = threading.Event()
        timeouts.note_start(service)
        sweeps = {"timeouts": lambda: timeouts.sweep(service), "outbox": service.outbox.sweep}
        self._threads = [
            threading.Thread(target=self._repeat, args=[sweep], name=name, daemon=True)
            for name, sweep in sweeps.items()
        ]
        for thread in self._threads:
            thread.start()

    def _repeat(self, sweep: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            try:
                sweep()
            except UnavailableError as error:
                log.warning("A sweep failed, and will run again. %s", error)
            except Exception:
                log.exception("A sweep crashed, and will run again.")
            self._stopping.wait(self._period_seconds)

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
