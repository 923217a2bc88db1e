"""The dashboard: pages rendered on the server, from the same use cases as the API."""

from handlers.dashboard.app import create_app, serves

__all__ = ["create_app", "serves"]
