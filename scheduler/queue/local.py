"""The embedded queue: a dispatcher thread that calls the queue handlers in this process.

It keeps nothing. A push succeeds only when the handler has, so until then the outbox holds the
message, and a killed server goes on where it stopped.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from scheduler.errors import UnavailableError
from scheduler.queue.port import Queue

log = logging.getLogger(__name__)


class LocalQueue(Queue):
    def __init__(self, deliver: Callable[[str, bytes], int]) -> None:
        """`deliver` posts a payload to a queue's handler, and returns the HTTP status."""
        self._deliver = deliver
        self._dispatcher = ThreadPoolExecutor(1, thread_name_prefix="dispatcher")

    def push(self, queue: str, payload: bytes) -> None:
        status = self._deliver(queue, payload)
        if not 200 <= status < 300:
            raise UnavailableError(f"The handler of {queue} answered {status}.")

    def soon(self, work: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # Closed. The next start finds the message in the outbox.
            self._dispatcher.submit(work).add_done_callback(_log_crash)

    def close(self) -> None:
        self._dispatcher.shutdown(cancel_futures=True)


def _log_crash(future: Future[None]) -> None:
    if not future.cancelled() and (error := future.exception()):
        log.error("A delivery crashed.", exc_info=error)
