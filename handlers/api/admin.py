"""Routes for the people and programs that keep the service alive."""

from collections.abc import Sequence
from typing import Any

from handlers.api.requests import REQUEST
from handlers.routing import Call, route
from handlers.schemas.admin import CountSchema, HealthSchema, OutboxSchema, PageSchema, QueuesSchema
from handlers.schemas.requests import PokeSchema, RequestPathSchema, RequestSchema
from scheduler import backlog, lookup, submit
from scheduler.records.system import SWEEP_KEY, Sweep


@route("GET", "/healthz", gives=HealthSchema)
def check_health(call: Call) -> dict[str, str]:
    """Answer 200 if the store can be read."""
    call.service.store.get(Sweep, SWEEP_KEY)
    return {"status": "ok"}


@route("GET", "admin/queues", takes=PageSchema, gives=QueuesSchema)
def list_queues(call: Call, count: int = 100, cursor: str = "") -> dict[str, Any]:
    """List what waits for a host, by requirements."""
    queues, next_cursor = backlog.summaries(call.service.store, cursor, count)
    return {"queues": queues, "next_cursor": next_cursor}


@route("GET", "admin/outbox", takes=CountSchema, gives=OutboxSchema)
def list_outbox(call: Call, count: int = 100) -> dict[str, Any]:
    """List deliveries that are due or failing, the most overdue first."""
    return {"messages": call.service.outbox.pending(count)}


@route("POST", REQUEST, takes=RequestPathSchema, gives=RequestSchema)
def poke_request(call: Call, request_id: int) -> lookup.RequestView:
    """Do now whatever the outbox still owes a request."""
    submit.expand(call.service, request_id)
    return lookup.request(call.service, request_id)


@route("POST", "requests/poke", takes=PokeSchema)
def poke_requests(call: Call, request_ids: Sequence[int] = (), final_only: bool = False) -> None:
    """Do now whatever the outbox still owes these requests. Unknown ids are passed over."""
    submit.poke(call.service, request_ids, final_only=final_only)


@route("POST", "coordinator/backfill-commands")
@route("POST", "coordinator/backfill-command-attempts")
@route("POST", "coordinator/backfill-request-syncs")
def backfill(call: Call) -> None:
    """Push the deliveries that are due. Timeouts are stored deadlines, and need no restart."""
    call.service.outbox.sweep()
