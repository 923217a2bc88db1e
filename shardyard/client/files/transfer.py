"""Turns files into pieces and pieces into files, with one piece at a time in memory.

Both directions ask first what the other side already has, and move only the rest. That is all
there is to resuming, and to not sending unchanged files again.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, Protocol, TypeAlias

from shardyard.client.errors import FileError
from shardyard.client.files.folder import Folder
from shardyard.client.files.manifest import (
    PIECE_BYTES,
    Entry,
    Manifest,
    Pack,
    Piece,
    Span,
    cut,
    digest_of,
)

Open: TypeAlias = Callable[[str], BinaryIO]
Fetch: TypeAlias = Callable[[str], bytes]
"""Gives the piece with this hash, having checked that it has it."""
OnProgress: TypeAlias = Callable[[str, int, int], None]
"""Told what is being done, how many bytes of it are done, and of how many."""


class Destination(Protocol):
    def offer(self, manifest: bytes) -> list[str]:
        """Returns the pieces that it lacks. With none, it has taken the bundle."""

    def put(self, digest: str, data: bytes) -> None: ...


def unwatched(activity: str, done_bytes: int, total_bytes: int) -> None:
    """The `OnProgress` of a caller that shows none."""


def hash_pack(entries: list[Entry], open_file: Open) -> Iterator[Piece]:
    for spans in cut(entries):
        yield Piece(digest_of(_read(spans, open_file)), spans)


def send(
    manifest: Manifest, open_file: Open, to: Destination, on_progress: OnProgress = unwatched
) -> str:
    """Returns the bundle's hash, once the destination has all of it."""
    encoded = manifest.encode()
    if len(encoded) > PIECE_BYTES:
        raise FileError("The list of files is too long to send. Put them in an archive.")
    while missing := set(to.offer(encoded)):
        pieces = {piece.digest: piece for piece in manifest.pieces() if piece.digest in missing}
        for piece in _counted(pieces.values(), "Sending", on_progress):
            data = _read(piece.spans, open_file)
            if digest_of(data) != piece.digest:
                raise _changed(piece.spans)
            to.put(piece.digest, data)
    return digest_of(encoded)


def unpack(
    manifest: Manifest, fetch: Fetch, folder: Folder, on_progress: OnProgress = unwatched
) -> None:
    """Makes the manifest's files in the folder. Pieces that are already there are not fetched."""
    for piece in _counted(manifest.pieces(), "Fetching", on_progress):
        if not _is_in_place(piece, folder):
            _write(piece.spans, fetch(piece.digest), folder)
    for entry in manifest.entries:
        if entry.kind == "folder":
            folder.make_folder(entry.path)
        elif entry.kind == "link":
            folder.make_link(entry.path, entry.target)
        else:
            # This makes the empty files, and trims any that replace longer ones.
            with _open_to_write(entry, folder) as file:
                file.truncate(entry.size)


def read_file(pack: Pack, path: str, fetch: Fetch) -> Iterator[bytes]:
    for piece in pack.with_spans():
        start = 0
        for span in piece.spans:
            if span.entry.path == path:
                yield fetch(piece.digest)[start : start + span.size]
            start += span.size


def _counted(pieces: Iterable[Piece], activity: str, on_progress: OnProgress) -> Iterator[Piece]:
    pieces = list(pieces)
    done, total = 0, sum(piece.size for piece in pieces)
    for piece in pieces:
        on_progress(activity, done, total)
        yield piece
        done += piece.size
    on_progress(activity, done, total)


def _read(spans: list[Span], open_file: Open) -> bytes:
    parts = []
    for span in spans:
        with open_file(span.entry.path) as file:
            file.seek(span.offset)
            parts.append(file.read(span.size))
        if len(parts[-1]) < span.size:
            raise _changed([span])
    return b"".join(parts)


def _write(spans: list[Span], data: bytes, folder: Folder) -> None:
    rest = memoryview(data)
    for span in spans:
        with _open_to_write(span.entry, folder) as file:
            file.seek(span.offset)
            file.write(rest[: span.size])
        rest = rest[span.size :]


def _open_to_write(entry: Entry, folder: Folder) -> BinaryIO:
    return folder.open_to_write(entry.path, executable=entry.kind == "program")


def _is_in_place(piece: Piece, folder: Folder) -> bool:
    if not all(folder.holds(span.entry.path) for span in piece.spans):
        return False
    try:
        return digest_of(_read(piece.spans, folder.open)) == piece.digest
    except (OSError, FileError):
        return False


def _changed(spans: list[Span]) -> FileError:
    first, last = spans[0].entry.path, spans[-1].entry.path
    what = repr(first) if first == last else f"One of the files from {first!r} to {last!r}"
    return FileError(f"{what} changed while it was being sent.")
