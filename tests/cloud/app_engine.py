"""App Engine on loopback: instances of the uploaded files, a front end, a task pusher and cron."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3
import yaml

from tests.cloud import sdk
from tests.cloud.emulators import GUARDED, ROOT
from tests.cloud.tasks import as_call

APP = yaml.safe_load((ROOT / "app.yaml").read_text())
CRON_URLS = [job["url"] for job in yaml.safe_load((ROOT / "cron.yaml").read_text())["cron"]]
CRON = {"X-Appengine-Cron": "true"}

_HOP_HEADERS = {"connection", "content-length", "transfer-encoding", "date", "server"}


def upload(folder):
    for name in sdk.uploads():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    return folder


class Instance:
    """Started with app.yaml's entrypoint, which is told only to keep to loopback."""

    def __init__(self, folder, log_path, variables):
        self.statuses = []
        self._log_path = log_path
        inherited = {n: v for n, v in os.environ.items() if not n.startswith("SHARDYARD_")}
        with socket.create_server(("127.0.0.1", 0)) as listener, log_path.open("w") as log:
            self._url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            ours = {
                "GAE_ENV": "standard",
                "GUNICORN_CMD_ARGS": f"--bind=fd://{listener.fileno()}",
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            }
            self.process = subprocess.Popen(
                ["sh", "-c", f"exec {APP['entrypoint']}"],
                cwd=folder,
                env=inherited | APP["env_variables"] | GUARDED | ours | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )

    def call(self, method, path, body=None, headers=None):
        """A dead instance answers as the front end would for it."""
        try:
            with urllib3.connection_from_url(self._url, timeout=60, retries=False) as pool:
                response = pool.urlopen(method, path, body, headers, redirect=False)
        except urllib3.exceptions.HTTPError:
            response = urllib3.HTTPResponse(b"Bad Gateway", status=502)
        self.statuses.append(response.status)
        return response

    def log(self):
        return self._log_path.read_text()

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class FrontEnd:
    """Gives calls, tasks and cron jobs to the instances in turn, and drops one that is dead."""

    def __init__(self, instances, tasks_server):
        self._instances = list(instances)
        self._tasks_server = tasks_server
        self._turns = itertools.count()
        self._closing = threading.Event()
        self.deliveries = []
        """The name of each task that was delivered, with the instance that took it."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Forwarder)
        self._server.front_end = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        jobs = lambda: self._server.serve_forever(0.05), self._push_tasks, self._run_cron
        self._threads = [threading.Thread(target=job) for job in jobs]
        for thread in self._threads:
            thread.start()

    def close(self):
        self._closing.set()
        self._server.shutdown()
        for thread in self._threads:
            thread.join()
        self._server.server_close()

    def call(self, *call, turn=None):
        instances = self._instances
        instance = instances[(next(self._turns) if turn is None else turn) % len(instances)]
        response = instance.call(*call)
        if response.status == 502 and len(instances) > 1:
            self._instances = [each for each in instances if each is not instance]
        return response

    def _push_tasks(self):
        """Every other task goes to both instances."""
        number = 0
        while not self._closing.wait(0.02):
            for task in self._tasks_server.tasks[number:]:
                turns = [number] if number % 2 else [number, number + 1]
                if any(self.call(*as_call(task), turn=turn).status != 200 for turn in turns):
                    break
                self.deliveries += [(task.name, turn % 2) for turn in turns]
                number += 1

    def _run_cron(self):
        while not self._closing.wait(2):
            for url in CRON_URLS:
                self.call("GET", url, None, CRON)


class _Forwarder(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {n: v for n, v in self.headers.items() if not n.lower().startswith("x-appengine")}
        response = self.server.front_end.call(self.command, self.path, body or None, headers)
        with suppress(OSError):  # A worker that is stopped hangs up.
            self.send_response(response.status)
            for name, value in response.headers.items():
                if name.lower() not in _HOP_HEADERS:
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(response.data)))
            self.end_headers()
            self.wfile.write(response.data)

    do_POST = do_GET  # noqa: N815 - http.server's name

    def log_message(self, *_):
        pass
