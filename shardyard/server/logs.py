"""The server's log. Tokens are taken out of every line, whoever wrote it."""

import logging

from gunicorn.glogging import Logger

from scheduler import tokens


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return tokens.redact(super().format(record))


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])


class GunicornLogger(Logger):  # type: ignore[misc]
    """Gunicorn quotes request lines, which may hold a token, so it logs through our handler."""

    def setup(self, _config: object) -> None:
        self.error_log.setLevel(logging.WARNING)
        self.error_log.propagate = True
