"""Watches requests to their end, and reports each shard once, as it finishes.

A few threads hold the long polls. Everything is printed from the calling thread, so lines never
mix and Ctrl-C is felt at once.
"""

import contextlib
import queue
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import click
import msgspec

from shardyard.cli import wording
from shardyard.cli.options import follow_up
from shardyard.cli.progress import Progress
from shardyard.cli.text import elapsed, printable, printable_lines
from shardyard.client import Attempt, Client, Command, State, Status

_MAX_WATCHERS = 8
_IDLE_HINT_SECONDS = 10
# When a broken build fails every shard, the first few say it all.
_MAX_OUTPUTS = 20
_OUTPUT_TAIL_BYTES = 64 * 1024


@dataclass
class Result:
    status: Status
    commands: list[Command] = field(default_factory=list)

    def as_json(self) -> dict[str, object]:
        fields = msgspec.structs.asdict(self.status)
        for name in ("version", "finished_count", "finished_commands", "retry_after_seconds"):
            del fields[name]
        return fields | {"commands": sorted(self.commands, key=lambda command: command.shard)}


class Collector:
    def __init__(self, client: Client, progress: Progress, request_ids: Sequence[str]) -> None:
        self._client = client
        self._progress = progress
        self._request_ids = list(dict.fromkeys(request_ids))
        self._results: dict[str, Result] = {}
        self._outputs_shown = 0

    def collect(self) -> list[Result]:
        """Returns a result for each request, in the order given."""
        hint_at: float | None = time.monotonic() + _IDLE_HINT_SECONDS
        for status in self._statuses():
            if status:
                self._report(status)
            if hint_at and time.monotonic() >= hint_at:
                hint_at = None
                self._hint_if_idle()
        return [self._results[request_id] for request_id in self._request_ids]

    def _statuses(self) -> Iterator[Status | None]:
        """Every status of every request as it arrives, and `None` after each quiet moment."""
        unwatched: queue.SimpleQueue[str] = queue.SimpleQueue()
        news: queue.SimpleQueue[Status | Exception] = queue.SimpleQueue()

        def watch() -> None:
            try:
                with contextlib.suppress(queue.Empty):
                    while True:
                        for status in self._client.watch(unwatched.get_nowait()):
                            news.put(status)
            except Exception as error:
                news.put(error)

        for request_id in self._request_ids:
            unwatched.put(request_id)
        for _ in self._request_ids[:_MAX_WATCHERS]:
            threading.Thread(target=watch, daemon=True).start()
        while not all(map(self._is_collected, self._request_ids)):
            try:
                item = news.get(timeout=0.5)
            except queue.Empty:
                item = None
            if isinstance(item, Exception):
                raise item
            yield item

    def _is_collected(self, request_id: str) -> bool:
        result = self._results.get(request_id)
        if result is None or not result.status.state.is_final:
            return False
        return len(result.commands) >= result.status.finished_count

    def _report(self, status: Status) -> None:
        result = self._results.setdefault(status.id, Result(status))
        result.status = status
        result.commands += status.finished_commands
        self._progress.update(status)
        # One write for the batch, since a live display is redrawn after each.
        lines = [line for command in status.finished_commands for line in self._lines(command)]
        if self._is_collected(status.id):
            lines += _closing_lines(result)
        if lines:
            self._progress.print("\n".join(lines))

    def _lines(self, command: Command) -> Iterator[str]:
        if wording.outcome(command) == "canceled" and not command.attempt_count:
            return  # The closing line counts these. One line each would bury the results.
        attempt = None
        if wording.outcome(command) in ("failed", "error"):
            attempt = wording.telling_attempt(command, self._client.attempts(command))

        digits = len(str(self._results[command.request_id].status.command_count - 1))
        label = f"shard {command.shard:<{digits}}"
        if len(self._request_ids) > 1:
            label = f"request {command.request_id} {label}"
        columns = [
            wording.coloured(wording.outcome(command), width=8),
            label,
            elapsed(command.duration_seconds),
            f"on {wording.place(attempt)}" if attempt else "",
            wording.explanation(command, attempt),
        ]
        yield "  ".join(filter(None, columns)).rstrip()
        if attempt and attempt.log_bytes and self._outputs_shown < _MAX_OUTPUTS:
            self._outputs_shown += 1
            yield from self._output(command, attempt)

    def _output(self, command: Command, attempt: Attempt) -> Iterator[str]:
        offset = max(0, attempt.log_bytes - _OUTPUT_TAIL_BYTES)
        lines = printable_lines(b"".join(self._client.log(attempt, offset=offset)))
        margin = click.style("  |", dim=True)
        if offset:
            whole = follow_up(f"logs {command.request_id} --shard {command.shard}")
            yield f"{margin} [This is the end of the output. All of it: {whole}]"
            lines = lines[1:] or lines  # The first has lost its beginning.
        yield from (f"{margin} {line}" for line in lines)

    def _hint_if_idle(self) -> None:
        for request_id, result in self._results.items():
            if result.status.state is State.QUEUED:
                command = self._client.command(request_id, "1")
                self._progress.print(
                    f"{wording.title(result.status)} is still waiting for a free device of run "
                    f"target {printable(command.run_target)} in cluster "
                    f"{printable(command.cluster)}. Is a worker running that fits it?"
                )


def _closing_lines(result: Result) -> Iterator[str]:
    status = result.status
    counts = Counter(wording.outcome(command) for command in result.commands)
    # A canceled request can be final before the cancel has reached all of its commands.
    counts += Counter(canceled=status.command_count - len(result.commands))
    tally = ", ".join(f"{count} {word}" for word, count in counts.most_common())
    yield wording.conclusion(status, tally)
    if status.cancel_message and not result.commands:
        yield printable(status.cancel_message)
    if any(
        command.attempt_count and command.state is not State.FATAL for command in result.commands
    ):
        yield click.style(f"All output: {follow_up(f'logs {status.id}')}", dim=True)
