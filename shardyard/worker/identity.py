"""Tells a restarted worker from a second one of the same name.

Each start has an id of its own, and the server gives a name to one id at a time. A worker that
gets the lock in its folder knows that those whose ids are written there have stopped, and says so.
The server then lets it take over at once, rather than after their timeout.
"""

import fcntl
import time
import uuid
from pathlib import Path

from shardyard.client.errors import SettingError

_REMEMBERED = 10  # A worker may die before the server has heard of it.
_LOCK_WAIT_SECONDS = 2  # One that was just killed takes a moment to let go.


class Identity:
    def __init__(self, state: Path, name: str) -> None:
        self.id = str(uuid.uuid4())
        self._file = (state / "ids").open("a+", errors="replace")
        give_up_at = time.monotonic() + _LOCK_WAIT_SECONDS
        while not self._lock():
            if time.monotonic() > give_up_at:
                self._file.close()
                raise SettingError(
                    f'Another worker is running as "{name}" on this machine. Choose another --name.'
                )
            time.sleep(0.05)
        self._file.seek(0)
        earlier = self._file.read().split()[-_REMEMBERED:]
        self.replaces = [each for each in earlier if len(each) == len(self.id) and each.isascii()]
        self._file.truncate(0)
        self._file.write("\n".join([*self.replaces, self.id, ""]))
        self._file.flush()

    def _lock(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def give_up(self) -> None:
        self._file.close()
