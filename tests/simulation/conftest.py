import pytest

pytest.register_assert_rewrite(
    *(
        f"tests.simulation.{name}"
        for name in ("hosts", "invariants", "operators", "placements", "promises", "subscribers")
    )
)
