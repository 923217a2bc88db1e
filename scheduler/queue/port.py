"""The push queue port. Delivery is at least once and in any order, so handlers are idempotent."""

from abc import ABC, abstractmethod
from collections.abc import Callable


class Queue(ABC):
    @abstractmethod
    def push(self, queue: str, payload: bytes) -> None:
        """Returns once the payload is sure to reach its handler, or raises `UnavailableError`."""

    def soon(self, work: Callable[[], None]) -> None:
        """Does some pushing that follows a commit. It may be dropped, as the outbox has it too."""
        work()

    def close(self) -> None:  # noqa: B027 - most queues hold nothing
        """Finishes what `soon` has started."""
