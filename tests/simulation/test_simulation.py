"""Runs the simulation. `SIMULATION_SEEDS=7` picks one seed, and `SIMULATION_SEEDS=0-499` many."""

import os
import subprocess
import sys
from functools import cache

import pytest

from scheduler.records.enums import State
from tests.simulation.coverage import Fault, Outcome
from tests.simulation.run import SEEDS_VARIABLE, is_full_size, simulate
from tests.simulation.sightings import RESULTS

DEFAULT_SEEDS = range(16)


def chosen_seeds():
    first, _, last = os.environ.get(SEEDS_VARIABLE, "").partition("-")
    return range(int(first), int(last or first) + 1) if first else DEFAULT_SEEDS


@cache
def seen_by(seed):
    return set(simulate(seed).seen)


@pytest.mark.parametrize("seed", chosen_seeds())
def test_every_rule_holds_and_every_request_ends(seed):
    seen_by(seed)


def test_the_default_seeds_reach_every_fault_and_outcome():
    seen = set().union(*map(seen_by, DEFAULT_SEEDS))
    assert {*Fault, *Outcome, *RESULTS} - seen == set()


def test_a_release_and_a_cancel_span_transactions_at_full_size():
    seen = set().union(*map(seen_by, filter(is_full_size, DEFAULT_SEEDS)))
    assert {Outcome.RELEASE_SPANS_TRANSACTIONS, Outcome.CANCEL_SPANS_TRANSACTIONS} <= seen


def test_a_seed_gives_the_same_history_in_any_process(pytestconfig):
    # Another process also orders its sets differently, which a replay must not depend on.
    script = "from tests.simulation.run import simulate; print(*simulate(1).history, sep='\\n')"
    replay = subprocess.run(
        [sys.executable, "-c", script],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"PYTHONHASHSEED": "random"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert replay.stdout.splitlines() == simulate(1).history


def test_a_broken_rule_is_caught_with_the_command_that_replays_it(monkeypatch):
    monkeypatch.setattr("scheduler.rules.requests.room", lambda r: r.commands_in(State.UNKNOWN))
    with pytest.raises(AssertionError, match="over its max_concurrent_tasks") as failure:
        simulate(1)
    assert f"{SEEDS_VARIABLE}=1 " in failure.value.__notes__[-1]
