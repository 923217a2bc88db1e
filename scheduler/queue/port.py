"""The push queue port. Delivery is at least once and in any order, so handlers are idempotent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


class Queue(ABC):
    @abstractmethod
    def push(self, queue: str, payload: bytes) -> None:
        """Returns once the payload is sure to reach its handler, or raises `UnavailableError`."""

    def soon(self, work: Callable[[], None]) -> None:
        """Does some pushing that follows a commit. It may be dropped, as the outbox has it too."""
        work()

    def apart(self, jobs: Sequence[Callable[[], None]]) -> None:
        """For a handler to do slow jobs, none of which delays another job or another payload.

        It waits for them, as a cloud gives a process no time between the calls that it serves.
        """
        with ThreadPoolExecutor(max(len(jobs), 1), thread_name_prefix="apart") as threads:
            for future in [threads.submit(job) for job in jobs]:
                future.result()

    def close(self) -> None:  # noqa: B027 - most queues hold nothing
        """Finishes what `soon` has started."""
