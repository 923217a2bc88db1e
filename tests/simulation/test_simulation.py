"""Runs the simulation. `SIMULATION_SEEDS=7` picks one seed, and `SIMULATION_SEEDS=0-499` many."""

import os
import subprocess
import sys

import pytest

from scheduler.records.enums import State
from tests.simulation.coverage import Fault, Feature, Outcome
from tests.simulation.run import SEEDS_VARIABLE, is_full_size, simulate
from tests.simulation.sightings import RESULTS
from tests.simulation.world import World

SEEDS = range(200)
FEW_SEEDS = 16


@pytest.mark.timeout(0 if os.environ.get(SEEDS_VARIABLE) else 900)
def test_every_rule_holds_and_every_request_ends():
    """CI runs all the seeds. Elsewhere it stops once every fault and outcome has been reached."""
    first, _, last = os.environ.get(SEEDS_VARIABLE, "").partition("-")
    if first:
        for seed in range(int(first), int(last or first) + 1):
            simulate(seed)
        return

    unseen = {*Fault, *Outcome, *RESULTS}
    unseen_at_full_size = {Outcome.RELEASE_SPANS_TRANSACTIONS, Outcome.CANCEL_SPANS_TRANSACTIONS}
    for seed in SEEDS:
        seen = simulate(seed).seen.keys()
        unseen -= seen
        if is_full_size(seed):
            unseen_at_full_size -= seen
        if seed + 1 >= FEW_SEEDS and not (unseen or unseen_at_full_size or os.environ.get("CI")):
            break
    assert (unseen, unseen_at_full_size) == (set(), set())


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


BROKEN_RULES = {
    "over its max_concurrent_tasks": (
        "scheduler.rules.requests.room",
        lambda request: request.commands_in(State.UNKNOWN),
    ),
    "(reserved|quarantined) .* was given a task": (
        "scheduler.rules.availability.obstacle",
        lambda control, now: None,
    ),
    "a notice is written exactly when": ("scheduler.notices.post_request", lambda *_, **__: None),
}


@pytest.mark.parametrize("complaint", BROKEN_RULES)
def test_a_broken_rule_is_caught_with_the_command_that_replays_it(monkeypatch, complaint):
    monkeypatch.setattr(*BROKEN_RULES[complaint])
    needed = Feature.OPERATOR, Feature.NOTIFICATIONS
    seeds = [seed for seed in SEEDS[1:] if all(map(World(seed).has, needed))]
    with pytest.raises(AssertionError, match=complaint) as failure:
        list(map(simulate, seeds))
    assert f"{SEEDS_VARIABLE}=" in failure.value.__notes__[-1]
