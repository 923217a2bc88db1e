"""Puts a service together on the back end that the settings name."""

import time
from collections.abc import Callable

from flask import Flask
from werkzeug.test import create_environ, run_wsgi_app

from handlers.api.queues import QUEUE_ROOT
from handlers.app import create_app
from handlers.auth import FROM_QUEUE
from scheduler.blobs.folder import FolderBlobs
from scheduler.data_folder import DataFolder
from scheduler.queue.local import LocalQueue
from scheduler.service import Service
from scheduler.settings import Settings
from scheduler.store import Store
from scheduler.store.sqlite import SqliteStore


def open_store(settings: Settings) -> Store:
    return SqliteStore(DataFolder(settings.data).database)


def open_service(
    settings: Settings, clock: Callable[[], float] = time.time
) -> tuple[Service, Flask]:
    folder = DataFolder(settings.data)
    queue = LocalQueue(lambda name, payload: deliver(app, name, payload))
    service = Service(settings, open_store(settings), FolderBlobs(folder.blobs), queue, clock)
    app = create_app(service)
    return service, app


def deliver(app: Flask, queue: str, payload: bytes) -> int:
    """Calls a queue's handler as a push queue would, without leaving the process."""
    environ = create_environ(QUEUE_ROOT + queue, method="POST", data=payload)
    environ[FROM_QUEUE] = True
    _, status, _ = run_wsgi_app(app, environ, buffered=True)
    return int(status.split()[0])
