from tests.integration.routes import ADMIN

ROLES = {"GET /_ah/cron/samples": {ADMIN}}
