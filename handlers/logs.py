"""The server's log: one line for each entry, with tokens taken out, whoever wrote it.

What an entry is about goes in `extra={"fields": ...}`, and is written so that programs can read it.
"""

import json
import logging
import re
from datetime import UTC, datetime

from scheduler import tokens

_PLAIN = re.compile(r"[\w.:/@-]+", re.ASCII)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        fields = getattr(record, "fields", {})
        words = [f"{name}={_quoted(str(value))}" for name, value in fields.items()]
        line = " ".join([self.formatTime(record), record.levelname, record.message, *words])
        return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], line)  # No name forges a line.

    def format(self, record: logging.LogRecord) -> str:
        return tokens.redact(super().format(record))


class _JsonFormatter(logging.Formatter):
    """Cloud Logging knows `severity`, `time` and `message`, and indexes the rest."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "severity": record.levelname,
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "message": super().format(record),
        }
        return tokens.redact(json.dumps(entry | getattr(record, "fields", {}), default=str))


def _quoted(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def configure(as_json: bool, level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler])
