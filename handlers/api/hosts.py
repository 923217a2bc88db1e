"""Routes that hosts call: leasing, reporting, and fetching what a managed task needs."""

import uuid
from typing import Any

import msgspec

from handlers.api.requests import COMMAND, REQUEST
from handlers.routing import Call, route
from handlers.schemas.events import CommandEventsSchema, StopSchema
from handlers.schemas.fleet import HostEventsSchema
from handlers.schemas.leases import OfferSchema, TasksSchema
from handlers.schemas.requests import CommandPathSchema, RequestPathSchema, StoreContextSchema
from handlers.schemas.submissions import (
    TestContextSchema,
    TestEnvironmentSchema,
    TestResourcesSchema,
)
from scheduler import contexts, events, fleet, lease
from scheduler.records.attempts import Event
from scheduler.records.enums import RequestType
from scheduler.records.fleet import HostEvent, Offer
from scheduler.records.submission import Context, Environment, Submission


@route("POST", "tasks/leasehosttasks", takes=OfferSchema, gives=TasksSchema)
def lease_tasks(call: Call, lease_id: str = "", **message: Any) -> dict[str, Any]:
    """Lease tasks for a host's free devices."""
    offer = msgspec.convert(message | {"lease_id": lease_id or str(uuid.uuid4())}, Offer)
    reply = lease.lease(call.service, offer, call.is_connected)
    return {
        "tasks": reply.leases,
        "heartbeat_seconds": call.service.settings.beat_seconds if offer.from_worker else None,
        "retry_after_seconds": reply.retry_after_seconds,
    }


@route("POST", "command_events", takes=CommandEventsSchema, gives=StopSchema)
def report_command_events(call: Call, **message: Any) -> dict[str, Any] | None:
    """Report on attempts. The reply is empty unless a Shardyard worker must stop some."""
    batch = msgspec.convert(message.get("command_events", []), list[Event])
    stop_ids = events.apply_events(call.service, batch)
    return {"stop_attempt_ids": stop_ids} if stop_ids else None


@route("POST", "host_events", takes=HostEventsSchema)
def report_host_events(call: Call, host_events: list[Any]) -> None:
    """Report a host's state and devices."""
    fleet.apply_host_events(call.service, msgspec.convert(host_events, list[HostEvent]))


@route("GET", REQUEST + "/test_environment", takes=RequestPathSchema, gives=TestEnvironmentSchema)
def get_environment(call: Call, request_id: int) -> Environment | dict[str, Any]:
    """Read a request's test environment."""
    submission = call.service.plans.get(request_id).submission
    # A host fails a managed task that has no log level, so that gets the defaults at least.
    absent = Environment() if submission.type is RequestType.MANAGED else dict[str, Any]()
    return submission.test_environment or absent


@route("GET", REQUEST + "/test_resources", takes=RequestPathSchema, gives=TestResourcesSchema)
def get_resources(call: Call, request_id: int) -> Submission:
    """Read a request's test resources."""
    return call.service.plans.get(request_id).submission


@route("GET", COMMAND + "/test_context", takes=CommandPathSchema, gives=TestContextSchema)
def get_context(call: Call, request_id: int, command_id: int) -> Context:
    """Read what a command's last attempt left for the next."""
    return contexts.read(call.service, request_id, command_id)


@route("POST", COMMAND + "/test_context", takes=StoreContextSchema)
def store_context(call: Call, request_id: int, command_id: int, **context: Any) -> None:
    """Replace a command's test context."""
    contexts.write(call.service, request_id, command_id, msgspec.convert(context, Context))
