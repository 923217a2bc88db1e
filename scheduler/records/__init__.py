"""Typed records, each declared once with its indexes.

    Specification -- Request --< Command --< Task        (until the command is final)
                                    |          | held by
                                    `------< Attempt --< LogChunk
    Host --< Device                            `-- Progress

Importing any module here imports them all, so no record is ever stored without its indexes.
"""

from scheduler.records import (
    access,
    attempts,
    controls,
    fleet,
    placements,
    requests,
    submission,
    system,
    tasks,
)

__all__ = [
    "access",
    "attempts",
    "controls",
    "fleet",
    "placements",
    "requests",
    "submission",
    "system",
    "tasks",
]
