from tests.integration.routes import READ, R

ROLES = {f"GET {R}/parts": READ}
