import pytest
from hypothesis import HealthCheck, settings

from scheduler.store.sqlite import SqliteStore

pytest.register_assert_rewrite("tests.integration.lab")
pytest_plugins = ["tests.cloud.fixtures"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def store(store_name, tmp_path, request):
    """A real, empty store: each of them in turn."""
    if store_name == "sqlite":
        store = SqliteStore(tmp_path / "records.sqlite3")
    else:
        store = request.getfixturevalue(f"{store_name}_emulator").empty_store()
    yield store
    store.close()
