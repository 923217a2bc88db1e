"""The sweeps, for a cron to call where no thread of ours can be relied on to run."""

from handlers.auth import QUEUE
from handlers.routing import Call, route
from scheduler import timeouts

CRON_ROOT = "/_ah/cron/"


@route("GET", CRON_ROOT + "timeouts", QUEUE)
def sweep_timeouts(call: Call) -> None:
    """End the attempts, commands and hosts whose deadline has passed."""
    timeouts.sweep(call.service)


@route("GET", CRON_ROOT + "outbox", QUEUE)
def sweep_outbox(call: Call) -> None:
    """Push the deliveries that are due."""
    call.service.outbox.sweep()
