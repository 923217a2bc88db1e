"""Which tests of a run are failed and which are flaky, as its attempts complete.

A test is called flaky only on evidence that it passed. One that a later attempt may never have
reached stays failed.
"""

import msgspec
from msgspec import structs

from scheduler.records.attempts import Attempt
from scheduler.records.suites import Findings, Outcome, Problem, RunResults

MAX_PROBLEMS = 500
_MAX_BYTES = 256 * 1024


def after_completion(before: RunResults, attempt: Attempt, findings: Findings) -> RunResults:
    counts = attempt.report.counts
    executed_count = counts.passed_test_count + counts.failed_test_count
    # A crash, a time-out or a cut list leaves it unknown how the earlier failures fared.
    tells_all = not counts.failing or (
        executed_count >= before.executed_count
        and not counts.failed_test_run_count
        and not findings.unlisted_count
    )
    latest = [
        Problem(
            name=test.name,
            outcome=Outcome.FLAKY if test.flaky else Outcome.FAILED,
            message=test.message,
            details=test.details,
            attempt_id=attempt.id,
        )
        for test in findings.bad_tests
    ]
    names = {problem.name for problem in latest}
    earlier = [
        structs.replace(problem, outcome=Outcome.FLAKY) if tells_all else problem
        for problem in before.problems
        if problem.name not in names
    ]
    problems = sorted(latest + earlier, key=lambda problem: problem.outcome is Outcome.FLAKY)
    kept = _bounded(problems)
    return structs.replace(
        before,
        problems=kept,
        unlisted_count=max(
            before.unlisted_count, findings.unlisted_count + len(problems) - len(kept)
        ),
        executed_count=max(before.executed_count, executed_count),
    )


def _bounded(problems: list[Problem]) -> list[Problem]:
    """As many as fit. Details get only half of the room, so that they cannot crowd out names."""
    kept, room = [], _MAX_BYTES
    for problem in problems[:MAX_PROBLEMS]:
        if room < _MAX_BYTES // 2:
            problem = structs.replace(problem, details="")
        room -= len(msgspec.json.encode(problem))
        if room < 0:
            break
        kept.append(problem)
    return kept
