"""Where notifications go: webhooks, and the topics port with its one back end."""

from scheduler.receivers.port import Topics

__all__ = ["Topics"]
