"""The whole app on a real store, with a clock and a queue that a test moves by hand."""

import json

import msgspec
from webtest import TestApp

from handlers.app import create_app
from handlers.backends import deliver
from scheduler import timeouts, tokens
from scheduler.queue.local import LocalQueue
from scheduler.records.access import Caller, Role
from scheduler.service import Service
from scheduler.settings import Settings

API = "/_ah/api/tradefed_cluster/v1/"
START = 1_800_000_000.0


class PromptQueue(LocalQueue):
    """Delivers before the call that caused it returns, unless it is `paused`."""

    paused = False

    def soon(self, work):
        if not self.paused:
            work()


def device(serial, run_target="heron", state="Available", **properties):
    return {"device_serial": serial, "run_target": run_target, "state": state, **properties}


def info(**fields):
    return {"command_line": "suite", "cluster": "bench", "run_target": "heron", **fields}


class Lab:
    def __init__(self, store, blobs, **settings):
        self.now = START
        self.queue = PromptQueue(lambda name, payload: deliver(app, name, payload))
        self.service = Service(Settings(**settings), store, blobs, self.queue, lambda: self.now)
        app = create_app(self.service)
        self.app = TestApp(app)

    def configure(self, **settings):
        self.service.settings = msgspec.structs.replace(self.service.settings, **settings)

    def token(self, role, user="ada", **limits):
        """Makes a token, after which every call needs one."""
        caller = Caller(role=Role(role), user=user, **limits)
        return tokens.create(self.service.store, caller, self.now)

    def use(self, token):
        self.app.authorization = token and ("Bearer", token)

    def get(self, path, status=200, headers=None, **query):
        return _body(self.app.get(API + path, query, headers, status=status))

    def post(self, path, body=None, status=(200, 204), headers=None):
        data = b"" if body is None else json.dumps(body).encode()
        options = {"status": status, "content_type": "application/json"}
        return _body(self.app.post(API + path, data, headers, **options))

    def submit(self, *infos, **options):
        """Returns the id of a request of these command infos, or of one plain one."""
        body = {"user": "ada", "command_infos": infos or [info()], **options}
        return self.post("new_multi_command_request", body)["id"]

    def lease(self, *devices, hostname="rack1", cluster="bench", **fields):
        body = {"hostname": hostname, "cluster": cluster, "device_infos": devices or [device("A")]}
        return self.post("tasks/leasehosttasks", body | fields).get("tasks", [])

    def event(self, task, type, time=None, invocation_status=None, **data):
        return {
            "type": type,
            "task_id": task["task_id"],
            "attempt_id": task["attempt_id"],
            "time": int(self.now if time is None else time),
            "data": data,
            "invocation_status": invocation_status,
        }

    def report(self, task, type="InvocationCompleted", **fields):
        return self.post("command_events", {"command_events": [self.event(task, type, **fields)]})

    def request(self, request_id):
        return self.get(f"requests/{request_id}")

    def wait(self, seconds):
        """Lets time pass with the server up: the sweeps run at its start and at its end."""
        period = self.service.settings.sweep_seconds
        self.configure(sweep_seconds=max(seconds, period))
        self.sweep()
        self.now += seconds
        self.sweep()
        self.configure(sweep_seconds=period)

    def sweep(self):
        self.service.outbox.sweep()
        timeouts.sweep(self.service)


def _body(response):
    return response.json if response.content_type == "application/json" else None
