"""The routes. Importing a module here is what declares its routes."""

from handlers.api import admin, controls, cron, fleet, hosts, logs, queues, requests
from handlers.routing import ROUTES

__all__ = ["ROUTES", "admin", "controls", "cron", "fleet", "hosts", "logs", "queues", "requests"]
