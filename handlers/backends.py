"""Puts a service together on the back end that the settings name.

Google's libraries are an extra, and slow to load, so they are imported only when they are used.
"""

import io
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

from flask import Flask
from werkzeug.test import create_environ, run_wsgi_app

from handlers import replies
from handlers.api.queues import QUEUE_ROOT
from handlers.app import create_app
from handlers.auth import FROM_QUEUE
from scheduler.blobs import Blobs
from scheduler.blobs.folder import FolderBlobs
from scheduler.data_folder import DataFolder
from scheduler.errors import StartupError
from scheduler.queue import Queue
from scheduler.queue.local import LocalQueue
from scheduler.service import Service
from scheduler.settings import Settings
from scheduler.store import Store
from scheduler.store.sqlite import SqliteStore

T = TypeVar("T")

_QUEUE_CALL = create_environ(method="POST") | {FROM_QUEUE: True}


def open_store(settings: Settings) -> Store:
    if settings.keeps_records_in_folder:
        return SqliteStore(DataFolder(settings.data).database)
    with _gcp_extra():
        from handlers import google_cloud
    return google_cloud.open_store()


def before_fork(settings: Settings, use: Callable[[Store], T]) -> T:
    """Checks the settings and uses the store, for a process that will go on to fork.

    gRPC does not survive a fork, so Datastore is used from a child. `use` must be picklable.
    """
    check(settings)
    if settings.keeps_records_in_folder:
        return _use_store(settings, use)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_use_store, settings, use).result()


def _use_store(settings: Settings, use: Callable[[Store], T]) -> T:
    with closing(open_store(settings)) as store:
        return use(store)


def open_service(
    settings: Settings, clock: Callable[[], float] = time.time
) -> tuple[Service, Flask]:
    blobs: Blobs
    queue: Queue
    if settings.backend == "gcp":
        with _gcp_extra():
            from handlers import google_cloud
        blobs, queue = google_cloud.open_blobs(settings), google_cloud.open_queue(settings)
    else:
        blobs = FolderBlobs(DataFolder(settings.data).blobs)
        queue = LocalQueue(lambda name, payload: deliver(app, name, payload))
    topics = None
    if settings.pubsub:
        with _gcp_extra():
            from handlers import google_cloud
        topics = google_cloud.open_topics()
    service = Service(settings, open_store(settings), blobs, queue, clock, topics)
    app = create_app(service)
    replies.hold_within_limit(app, service)
    return service, app


def check(settings: Settings) -> None:
    """Raises `StartupError` if Google Cloud is to be used and cannot be. Safe before a fork."""
    if settings.backend == "gcp" or settings.pubsub:
        with _gcp_extra():
            from handlers import google_cloud
        google_cloud.check(settings)


@contextmanager
def _gcp_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise StartupError(
            f"Google's libraries are not installed ({error}). In a clone, run: pip install '.[gcp]'"
        ) from None


def deliver(app: Flask, queue: str, payload: bytes) -> int:
    """Calls a queue's handler as a push queue would, without leaving the process."""
    environ = _QUEUE_CALL | {
        "PATH_INFO": QUEUE_ROOT + queue,
        "CONTENT_LENGTH": str(len(payload)),
        "wsgi.input": io.BytesIO(payload),
    }
    _, status, _ = run_wsgi_app(app, environ, buffered=True)
    return int(status.split()[0])
