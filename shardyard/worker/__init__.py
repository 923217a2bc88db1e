"""The worker: leases tasks for its slots, runs each as a process, and reports how it went.

    lifecycle   starts the parts below, then drains or stops them on a signal
    leasing     keeps one poll open for the free slots
    heartbeat   tells the server that attempts and host are alive, and learns what to stop
    attempt     one task, from its confirmation to its final event, using
                environment, folders, process, output and outcome
    roster      which attempt holds which slot
    courier     repeats a call until the server takes it

It knows the server only through the public API.
"""

from shardyard.worker.config import WorkerConfig
from shardyard.worker.lifecycle import Worker

__all__ = ["Worker", "WorkerConfig"]
