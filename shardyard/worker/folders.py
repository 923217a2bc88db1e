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
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._attempts = self._root / "attempts"
        self.cache = self._root / "cache"

    def create(self) -> None:
        for folder in (self._root, self._attempts, self.cache):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def new_attempt(self) -> AttemptFolder:
        self.create()  # A task, or a cleaner of temporary files, may have removed a part.
        folder = AttemptFolder(Path(tempfile.mkdtemp(dir=self._attempts, prefix="")))
        try:
            folder.work.mkdir()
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
