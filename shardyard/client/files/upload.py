"""Sends a user's inputs: finds the files, hashes those that have changed, sends what is missing."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from shardyard.client.errors import FileError
from shardyard.client.files import inputs, transfer
from shardyard.client.files.digests import KnownDigests
from shardyard.client.files.manifest import Manifest, Pack, group


def upload(
    paths: Iterable[str | os.PathLike[str]],
    to: transfer.Destination,
    on_progress: transfer.OnProgress,
) -> str:
    """Returns the hash of the bundle. Paths are from the current folder."""
    base = Path.cwd()

    def open_file(path: str) -> BinaryIO:
        return (base / path).open("rb")

    try:
        manifest = _describe(inputs.find(paths, base), open_file, on_progress)
        return transfer.send(manifest, open_file, to, on_progress)
    except OSError as error:
        path = os.path.relpath(error.filename or base, base)
        raise FileError(f"Cannot read the input {path!r}: {error.strerror}.") from error


def _describe(
    found: dict[str, inputs.Found], open_file: transfer.Open, on_progress: transfer.OnProgress
) -> Manifest:
    known, packs = KnownDigests(), []
    done, total = 0, sum(each.entry.size for each in found.values())
    for entries in group(each.entry for each in found.values()):
        key = known.key(found[entry.path].status for entry in entries)
        if (digests := known.get(key)) is None:
            digests = []
            for piece in transfer.hash_pack(entries, open_file):
                digests.append(piece.digest)
                on_progress("Reading", done := done + piece.size, total)
            known.put(key, digests)
        else:
            total -= sum(entry.size for entry in entries)
        packs.append(Pack(entries, digests))
    known.save()
    return Manifest(packs)
