"""How work reaches the queue handlers: the port, and one module for each back end."""

from scheduler.queue.port import Queue

__all__ = ["Queue"]
