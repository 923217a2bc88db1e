"""Fits the interpreter to a server of many threads: on one core, and with short pauses.

Python runs one thread at a time, so a second core adds little. What it costs is more: each time
that a thread lets go of the interpreter, one on another core is woken to take it, with cold caches.
So the process keeps to whichever core other programs are using least.
"""

import contextlib
import gc
import os
import random
import sys
import threading
import time
from collections.abc import Mapping

import psutil

_CHECK_SECONDS = 0.5
_WORTH_A_MOVE_PERCENT = 30
_TURN_SECONDS = 0.001
_OBJECTS_PER_COLLECTION = 2000


def keep_pauses_short() -> None:
    """Call it once the app is loaded."""
    # A call lets go of the interpreter a dozen times, and waits this long each time for a thread
    # that is busy with a scrape or a large page.
    sys.setswitchinterval(_TURN_SECONDS)
    # A collection stops every call. It need not look through the modules, and nearly all that a
    # call makes is freed without one.
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)


def keep_to_one() -> None:
    """Does nothing where the system has no such control."""
    if hasattr(os, "sched_setaffinity") and len(cores := os.sched_getaffinity(0)) > 1:
        threading.Thread(target=_follow_the_quiet, args=[cores], daemon=True).start()


def quietest(busy_percent: Mapping[int, float], own_percent: float, current: int) -> int:
    others = {core: busy - own_percent * (core == current) for core, busy in busy_percent.items()}
    best = min(others, key=others.__getitem__)
    return best if others[current] - others[best] > _WORTH_A_MOVE_PERCENT else current


def _follow_the_quiet(cores: set[int]) -> None:
    process, core = psutil.Process(), random.choice(sorted(cores))
    _move(process, {core})
    while True:
        busy = dict(enumerate(psutil.cpu_percent(percpu=True)))
        if not cores <= busy.keys():  # A container shows its cores under other numbers.
            _move(process, cores)
            return
        best = quietest({each: busy[each] for each in cores}, process.cpu_percent(), core)
        if best != core:
            _move(process, {core := best})
        time.sleep(_CHECK_SECONDS)


def _move(process: psutil.Process, cores: set[int]) -> None:
    for thread in process.threads():
        with contextlib.suppress(OSError):  # It has ended, or the core has been taken away.
            os.sched_setaffinity(thread.id, cores)
