import pytest
from hypothesis import HealthCheck, settings

from scheduler.store.sqlite import SqliteStore

pytest.register_assert_rewrite("tests.integration.lab")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def store(tmp_path):
    """A real, empty store."""
    store = SqliteStore(tmp_path / "records.sqlite3")
    yield store
    store.close()
