"""The blob port.

A blob is immutable and at most a few MiB; anything larger is a series of them. It is written
before the transaction that refers to it, so a crash can leave a stray blob but no dangling name.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator


class Blobs(ABC):
    """Names are paths that the service makes up. A passing fault raises `UnavailableError`."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """Stores the blob whole or not at all. It is durable when this returns."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Raises `NotFoundError` if there is no such blob."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """It is no error if there is no such blob."""

    @abstractmethod
    def names(self, prefix: str) -> Iterator[str]:
        """Of the blobs under a prefix that ends with a slash, in any order."""
