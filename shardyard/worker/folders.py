"""The worker's folder on disk.

    cache/                  kept between tasks
    attempts/NAME/output    what the task printed
    attempts/NAME/work/     where the task runs

A worker removes only the attempt folders that it made, since its successor may be using the same
folder while it drains.
"""

import contextlib
import logging
import os
import shutil
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path

from shardyard.client.errors import SettingError
from shardyard.worker.piece_cache import PieceCache
from shardyard.worker.task_user import TaskUser

_PASSABLE = 0o711  # Others can go through it, but not list it.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AttemptFolder:
    root: Path

    @property
    def work(self) -> Path:
        return self.root / "work"

    @property
    def output(self) -> Path:
        return self.root / "output"

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        if self.root.exists():
            # Some tools, Go and Bazel among them, leave folders that are read-only.
            _make_writable(self.root)
            shutil.rmtree(self.root, ignore_errors=True)
        if self.root.exists():
            _log.warning("Could not remove all of %s.", self.root)


class WorkFolder:
    def __init__(self, root: Path, task_user: TaskUser | None = None) -> None:
        self.task_user = task_user
        self._root = root.absolute()
        self._attempts = self._root / "attempts"
        self.cache = self._root / "cache"
        self.pieces = PieceCache(self._root / "pieces", 10 * 2**30)

    def prepare(self) -> None:
        """Makes the folder, and refuses one that would not keep the task user in its place."""
        self.create()
        if user := self.task_user:
            for folder in self._root, self._attempts:
                if folder.stat().st_uid != os.geteuid() or user.can_write(folder):
                    raise SettingError(f"{folder} must be root's, and closed to {user.name}.")
                folder.chmod(folder.stat().st_mode | _PASSABLE)
            if not user.can_write(self.cache):
                raise SettingError(
                    f"{user.name} cannot reach {self._root}. Give another --work-dir."
                )

    def create(self) -> None:
        for folder in (self._root, self._attempts, self.cache):
            folder.mkdir(mode=_PASSABLE if self.task_user else 0o700, parents=True, exist_ok=True)
        if self.task_user:
            self.task_user.give(self.cache)

    def new_attempt(self) -> AttemptFolder:
        self.create()  # A task, or a cleaner of temporary files, may have removed a part.
        folder = AttemptFolder(Path(tempfile.mkdtemp(dir=self._attempts, prefix="")))
        try:
            folder.work.mkdir(0o700)
            if self.task_user:
                self.task_user.give(folder.work)
                folder.root.chmod(_PASSABLE)
        except OSError:
            folder.remove()
            raise
        return folder


def _make_writable(root: Path) -> None:
    for parent, names, _ in os.walk(root):
        for folder in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
