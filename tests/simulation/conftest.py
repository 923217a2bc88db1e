import pytest

_WITH_CHECKS = "cloud deletions hosts invariants operators placements promises subscribers"
pytest.register_assert_rewrite(*(f"tests.simulation.{name}" for name in _WITH_CHECKS.split()))
