"""A Cloud Tasks server for the real client to call. It holds tasks until a test has them pushed."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import yaml
from google.cloud import tasks_v2

from tests.cloud.emulators import PROJECT, ROOT

LOCATION = "us-east1"

_MAX_TASK_BYTES = 100_000
_QUEUES = [
    f"projects/{PROJECT}/locations/{LOCATION}/queues/{queue['name']}"
    for queue in yaml.safe_load((ROOT / "queue.yaml").read_text())["queue"]
]


class TasksServer:
    def __init__(self):
        self.tasks = []
        """Every task that it has taken, oldest first."""
        self.is_down = False
        create = grpc.unary_unary_rpc_method_handler(
            self._create, tasks_v2.CreateTaskRequest.deserialize, tasks_v2.Task.serialize
        )
        service = grpc.method_handlers_generic_handler(
            "google.cloud.tasks.v2.CloudTasks", {"CreateTask": create}
        )
        self._server = grpc.server(ThreadPoolExecutor(1), [service])
        port = self._server.add_insecure_port("127.0.0.1:0")
        self.environment = {
            "CLOUD_TASKS_EMULATOR_HOST": f"127.0.0.1:{port}",
            "SHARDYARD_TASKS_LOCATION": LOCATION,
        }
        self._server.start()

    def close(self):
        self._server.stop(None).wait()

    def _create(self, request, context):
        if self.is_down:
            context.abort(grpc.StatusCode.UNAVAILABLE, "The service is down.")
        if request.parent not in _QUEUES:
            context.abort(grpc.StatusCode.NOT_FOUND, "Queue does not exist.")
        if len(tasks_v2.Task.serialize(request.task)) > _MAX_TASK_BYTES:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Task size too large.")
        request.task.name = f"{request.parent}/tasks/{len(self.tasks)}"
        self.tasks.append(request.task)
        return request.task


def as_call(task):
    """The method, path, body and headers with which App Engine would deliver the task."""
    *_, queue, _, name = task.name.split("/")
    call = task.app_engine_http_request
    headers = {"X-AppEngine-QueueName": queue, "X-AppEngine-TaskName": name}
    return call.http_method.name, call.relative_uri, call.body, headers
