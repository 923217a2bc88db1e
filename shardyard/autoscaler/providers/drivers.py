"""What the Libcloud providers share: a driver for each thread, and one way to fail."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from shardyard.autoscaler.providers.port import CloudError, Fault

POOL_KEY = "shardyard-pool"
NODE_KEY = "shardyard-node"
TIMEOUT_SECONDS = 180
_QUERY = re.compile(r"\?\S+")  # That of an EC2 call holds the start-up script.


def machine_name(hostname: str, boot_id: str) -> str:
    return f"{hostname}-{boot_id}"


def gibibytes(size: int) -> int:
    return -(-size // 2**30)


class Drivers:
    """A Libcloud driver keeps the state of its current call, so threads cannot share one."""

    def __init__(self, make: Callable[[], Any], judge: Callable[[Exception], Fault]) -> None:
        self._make = make
        self._judge = judge
        self._local = threading.local()

    @contextmanager
    def use(self) -> Iterator[Any]:
        """Libcloud's errors have no common base, so any failure inside becomes a `CloudError`."""
        try:
            if not hasattr(self._local, "driver"):
                self._local.driver = self._make()
            yield self._local.driver
        except Exception as error:
            value = getattr(error, "value", None) or error
            text = str(value.get("message", value) if isinstance(value, dict) else value)
            fault = self._judge(error) if hasattr(self._local, "driver") else Fault.REFUSED
            raise CloudError(fault, _QUERY.sub("", text)[:300]) from None
