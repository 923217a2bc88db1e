"""Blobs as files in a folder."""

import os
import tempfile
from pathlib import Path

from scheduler.blobs.port import Blobs
from scheduler.errors import NotFoundError, UnavailableError


class FolderBlobs(Blobs):
    def __init__(self, root: Path) -> None:
        self._root = root

    def write(self, name: str, data: bytes) -> None:
        try:
            write_durably(self._root / name, data)
        except OSError as error:
            raise UnavailableError(f"Cannot write to the data folder: {error.strerror}.") from error

    def read(self, name: str) -> bytes:
        try:
            return (self._root / name).read_bytes()
        except FileNotFoundError:
            raise NotFoundError(f"The blob {name} is missing from the data folder.") from None
        except OSError as error:
            raise UnavailableError(f"Cannot read the data folder: {error.strerror}.") from error


def write_durably(path: Path, data: bytes) -> None:
    """Makes the file appear whole, for its owner alone, in a way that survives a power cut."""
    _make_folder(path.parent)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    _sync_folder(path.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
