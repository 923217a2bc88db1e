"""Routes that clients call: submitting, reading and cancelling requests."""

from typing import Any

import msgspec
from marshmallow import ValidationError

from handlers.routing import Call, route
from handlers.schemas import requests as schemas
from handlers.schemas.events import InvocationStatusSchema
from handlers.schemas.fields import Name
from handlers.schemas.submissions import (
    NewMultiCommandRequestSchema,
    NewRequestSchema,
    SubmittedSchema,
)
from scheduler import cancel, lookup, submit
from scheduler.errors import InvalidError
from scheduler.records.enums import State
from scheduler.records.submission import Submission

REQUEST = "requests/<request_id>"
COMMAND = REQUEST + "/commands/<command_id>"
_DEFAULT_ROWS = 200


@route(
    "POST", "new_multi_command_request", takes=NewMultiCommandRequestSchema, gives=SubmittedSchema
)
def submit_commands(call: Call, **message: Any) -> dict[str, Any]:
    """Submit a request of one or more command infos."""
    try:
        key = Name().deserialize(call.http.headers.get("Idempotency-Key", ""))
    except ValidationError as error:
        raise InvalidError(f"Idempotency-Key {error.messages[0]}") from None
    request_id = submit.submit(call.service, msgspec.convert(message, Submission), key or None)
    return {"id": request_id, "api_module_version": "tfc-v2"}


@route("POST", "requests", takes=NewRequestSchema, gives=SubmittedSchema)
def submit_command(call: Call, **message: Any) -> dict[str, Any]:
    """Submit a request of one command info, given beside the options."""
    try:
        return submit_commands(call, **message, command_infos=[message])
    except InvalidError as error:
        raise type(error)(str(error).removeprefix("command_infos[0].")) from None


def _window(offset: int | None, count: int | None) -> tuple[int, int]:
    """The protocol heeds these only together."""
    return (0, _DEFAULT_ROWS) if offset is None or count is None else (offset, count)


@route("GET", "requests", takes=schemas.RequestQuerySchema, gives=schemas.RequestsSchema)
def list_requests(
    call: Call,
    user: str | None = None,
    state: State | None = None,
    offset: int | None = None,
    count: int | None = None,
) -> dict[str, Any]:
    """List requests, newest first, without their commands."""
    return {"requests": lookup.requests(call.service, user, state, *_window(offset, count))}


@route("GET", REQUEST, takes=schemas.RequestPathSchema, gives=schemas.RequestSchema)
def get_request(call: Call, request_id: int) -> lookup.RequestView:
    """Read a request with all of its commands and attempts."""
    return lookup.request(call.service, request_id)


@route("GET", REQUEST + "/status", takes=schemas.StatusQuerySchema, gives=schemas.StatusSchema)
def get_status(
    call: Call, request_id: int, version: int | None = None, after: int = 0, wait_seconds: float = 0
) -> lookup.Status:
    """Read a request's counters and newly final commands, waiting for a change if asked."""
    return lookup.status(call.service, request_id, version, after, wait_seconds)


@route("GET", REQUEST + "/cancel", takes=schemas.RequestPathSchema, gives=schemas.RequestSchema)
@route("POST", REQUEST + "/cancel", takes=schemas.RequestPathSchema, gives=schemas.RequestSchema)
def cancel_request(call: Call, request_id: int) -> lookup.RequestView:
    """Cancel a request, and return it as it was before."""
    return cancel.cancel(call.service, request_id)


@route("GET", REQUEST + "/commands", takes=schemas.CommandQuerySchema, gives=schemas.CommandsSchema)
def list_commands(
    call: Call,
    request_id: int,
    state: State | None = None,
    page_size: int = 10,
    page_token: int = 0,
) -> dict[str, Any]:
    """List a request's commands in order."""
    page, more = lookup.commands(call.service, request_id, state, page_token, page_size)
    return {"commands": page, "page_token": page[-1].command.id if more else None}


@route(
    "GET",
    REQUEST + "/commands/state_counts",
    takes=schemas.RequestPathSchema,
    gives=schemas.StateCountsSchema,
)
def count_commands(call: Call, request_id: int) -> dict[str, Any]:
    """Count a request's commands by state."""
    request = lookup.request_record(call.service, request_id)
    return {"state_stats": schemas.state_stats(request), "create_time": call.service.clock()}


@route("GET", COMMAND, takes=schemas.CommandPathSchema, gives=schemas.CommandSchema)
def get_command(call: Call, request_id: int, command_id: int) -> lookup.CommandView:
    """Read a command. Polling this is how a Tradefed host learns of a cancel."""
    return lookup.command(call.service, request_id, command_id)


@route(
    "GET",
    COMMAND + "/command_attempts",
    takes=schemas.CommandPathSchema,
    gives=schemas.AttemptsSchema,
)
def list_attempts_of_command(call: Call, request_id: int, command_id: int) -> dict[str, Any]:
    """List a command's attempts, oldest first."""
    return {"command_attempts": lookup.attempts_of_command(call.service, request_id, command_id)}


@route("GET", "commandAttempts", takes=schemas.AttemptQuerySchema, gives=schemas.AttemptsSchema)
def list_attempts(
    call: Call,
    hostname: str | None = None,
    device_serial: str | None = None,
    offset: int | None = None,
    count: int | None = None,
) -> dict[str, Any]:
    """List attempts, newest first."""
    found = lookup.attempts(call.service, hostname, device_serial, *_window(offset, count))
    return {"command_attempts": found}


@route(
    "GET",
    REQUEST + "/invocation_status",
    takes=schemas.RequestPathSchema,
    gives=InvocationStatusSchema,
)
def get_invocation_status(call: Call, request_id: int) -> dict[str, Any]:
    """Add up the progress that a request's attempts have reported."""
    return {"test_group_statuses": lookup.invocation_status(call.service, request_id)}
