"""The store on SQLite.

Two tables hold every kind of record and every index, so a new record needs no code here. There is
one writer. Transactions that arrive while it is busy are run together by whichever thread gets it
next, and share one commit: the wait for the disk is what limits a durable store.
"""

import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from scheduler.errors import StartupError, UnavailableError
from scheduler.records import formats
from scheduler.records.base import END, INDEXES, Index, R, Record
from scheduler.store.port import Entry, Ref, Store, Transaction

T = TypeVar("T")

# A record lists its own index entries and triggers keep the entries table in step, so a write is
# one statement. Each statement gives up the interpreter lock, which is dear under load.
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (
    ref TEXT PRIMARY KEY, body TEXT NOT NULL, entries TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS entries (entry TEXT PRIMARY KEY, ref TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS ids (last_id INTEGER NOT NULL);
INSERT INTO ids SELECT 0 WHERE NOT EXISTS (SELECT * FROM ids);

CREATE TRIGGER IF NOT EXISTS index_inserted AFTER INSERT ON records BEGIN
    INSERT INTO entries SELECT value, new.ref FROM json_each(new.entries);
END;
CREATE TRIGGER IF NOT EXISTS index_updated AFTER UPDATE ON records
WHEN old.entries != new.entries BEGIN
    DELETE FROM entries WHERE entry IN (
        SELECT value FROM json_each(old.entries) EXCEPT SELECT value FROM json_each(new.entries));
    INSERT INTO entries SELECT value, new.ref FROM json_each(new.entries)
        WHERE value NOT IN (SELECT value FROM json_each(old.entries));
END;
CREATE TRIGGER IF NOT EXISTS index_deleted AFTER DELETE ON records BEGIN
    DELETE FROM entries WHERE entry IN (SELECT value FROM json_each(old.entries));
END;

PRAGMA user_version = {version};
COMMIT;
"""
_FETCH = """SELECT ref, body FROM records WHERE ref IN (SELECT value FROM json_each(?))"""
_PUT = """INSERT INTO records VALUES (?, ?, ?)
    ON CONFLICT (ref) DO UPDATE SET body = excluded.body, entries = excluded.entries"""
_DELETE = """DELETE FROM records WHERE ref IN (SELECT value FROM json_each(?))"""
_SCAN = """SELECT entry, body FROM entries CROSS JOIN records USING (ref)
    WHERE entry >= ? AND entry < ? ORDER BY entry LIMIT ?"""
_COUNT = """SELECT count(*) FROM (SELECT 1 FROM entries WHERE entry >= ? AND entry < ? LIMIT ?)"""

_MAX_GROUP = 64
_MAX_IDLE_READERS = 16
_BUSY_TIMEOUT_SECONDS = 10


@dataclass
class _Job:
    body: Callable[[Transaction], Any]
    done: bool = False
    result: Any = None
    error: BaseException | None = None
    turn: threading.Event = field(default_factory=threading.Event)
    """Set when the job is done, or when its thread is to be the writer."""


class SqliteStore(Store):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._readers: list[sqlite3.Connection] = []
        self._lock = threading.Lock()
        self._jobs: deque[_Job] = deque()
        try:
            self._writer = self._connect()
        except sqlite3.Error as error:
            raise StartupError(f"Cannot open the database {path}: {error}.") from error
        self._check_version()
        self._last_id: int = self._writer.execute("SELECT last_id FROM ids").fetchone()[0]
        self._stored_id = self._last_id

    def _check_version(self) -> None:
        current = formats.current_version()
        version = self._writer.execute("PRAGMA user_version").fetchone()[0]
        if version == 0:
            self._writer.executescript(_SCHEMA.format(version=current))
        elif version != current:
            self._writer.close()
            advice = "Start the server to upgrade it" if version < current else "Upgrade Shardyard"
            raise StartupError(f"{self._path} is in format {version}, not {current}. {advice}.")

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, _BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA temp_store = MEMORY")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def close(self) -> None:
        while self._readers:
            self._readers.pop().close()
        self._writer.close()

    def allocate_id(self) -> int:
        # The next commit stores the counter, so an id is stored no later than its request.
        with self._lock:
            self._last_id += 1
            return self._last_id

    def transact(self, body: Callable[[Transaction], T]) -> T:
        job = _Job(body)
        with self._lock:
            self._jobs.append(job)
            is_writer = len(self._jobs) == 1
        if not is_writer:
            job.turn.wait()
        if not job.done:
            self._write_group()
        if job.error is not None:
            raise job.error
        return cast("T", job.result)

    def _write_group(self) -> None:
        """Runs the jobs at the head of the line, then hands the writer to the next in it."""
        with self._lock:
            group = list(self._jobs)[:_MAX_GROUP]
        try:
            self._commit(group)
        except BaseException as error:
            for job in group:
                job.error = _unavailable(error) if isinstance(error, sqlite3.Error) else error
        with self._lock:
            for job in group:
                self._jobs.popleft()
                job.done = True
                job.turn.set()
            if self._jobs:
                self._jobs[0].turn.set()

    def _commit(self, group: list[_Job]) -> None:
        writer = self._writer
        writer.execute("BEGIN IMMEDIATE")
        try:
            for job in group:
                self._run(job)
            last_id = self._last_id
            if last_id != self._stored_id:
                writer.execute("UPDATE ids SET last_id = ?", [last_id])
            writer.execute("COMMIT")
            self._stored_id = last_id
        finally:
            if writer.in_transaction:
                writer.execute("ROLLBACK")

    def _run(self, job: _Job) -> None:
        tx = Transaction(lambda refs: _fetch(self._writer, refs))
        try:
            job.result = job.body(tx)
            rows = [row_of(record) for record in tx.writes.values() if record is not None]
        except sqlite3.Error:
            raise  # SQLite may have rolled the whole group back.
        except Exception as error:
            job.error = error  # Nothing of this job has been written, so the rest go on.
            return
        if deleted := [_name(*ref) for ref, record in tx.writes.items() if record is None]:
            self._writer.execute(_DELETE, [_json(deleted)])
        if rows:
            self._writer.executemany(_PUT, rows)

    @contextmanager
    def _reader(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                idle = self._readers.pop() if self._readers else None
            connection = idle or self._connect()
            try:
                yield connection
            finally:
                if len(self._readers) < _MAX_IDLE_READERS:
                    self._readers.append(connection)
                else:
                    connection.close()
        except sqlite3.Error as error:
            raise _unavailable(error) from error

    def fetch(self, refs: Sequence[Ref]) -> Sequence[Record | None]:
        with self._reader() as reader:
            return _fetch(reader, refs)

    def scan(self, index: Index[R], start: str, stop: str, limit: int) -> list[Entry[R]]:
        name = _index_prefix(index)
        with self._reader() as reader:
            rows = reader.execute(_SCAN, [name + start, name + stop, limit]).fetchall()
        return [
            Entry(entry.removeprefix(name), msgspec.json.decode(body, type=index.kind))
            for entry, body in rows
        ]

    def count(self, index: Index[R], prefix: str, cap: int) -> int:
        start = _index_prefix(index) + prefix
        with self._reader() as reader:
            return int(reader.execute(_COUNT, [start, start + END, cap]).fetchall()[0][0])


def _fetch(connection: sqlite3.Connection, refs: Sequence[Ref]) -> list[Record | None]:
    names = [_name(kind, key) for kind, key in refs]
    bodies = dict(connection.execute(_FETCH, [_json(names)]).fetchall())
    return [
        msgspec.json.decode(bodies[name], type=kind) if name in bodies else None
        for name, (kind, _) in zip(names, refs, strict=True)
    ]


def row_of(record: Record) -> tuple[str, str, str]:
    """Its name, its body and its index entries."""
    kind = type(record)
    entries = [
        _index_prefix(index) + entry for index in INDEXES[kind] for entry in index.entries(record)
    ]
    return _name(kind, record.key), _json(record), _json(entries)


def _name(kind: type[Record], key: str) -> str:
    return f"{kind.__name__} {key}"


def _index_prefix(index: Index[R]) -> str:
    return index.name + " "


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _unavailable(error: sqlite3.Error) -> UnavailableError:
    return UnavailableError(f"The database failed: {error}.")
