"""The ways in which a use case refuses. Each message is written for the person who will read it."""


class SchedulerError(Exception):
    """A refusal that is no bug."""


class InvalidError(SchedulerError):
    """The input can never be accepted as it is."""


class TooLargeError(InvalidError):
    """The input is past a limit on size."""


class UnauthenticatedError(SchedulerError):
    """It is not known who the caller is."""


class ForbiddenError(SchedulerError):
    """The caller may not do this."""


class NotFoundError(SchedulerError):
    """The input names something that does not exist."""


class ConflictError(SchedulerError):
    """The input contradicts what is already stored."""


class UnavailableError(SchedulerError):
    """A passing fault. The work may or may not have been done, so the caller repeats it."""


class ContentionError(UnavailableError):
    """A transaction kept losing to others. One that reads fewer records may get through."""


class BusyError(SchedulerError):
    """The caller is past a quota. The same call will be taken later."""

    def __init__(self, message: str, retry_after_seconds: float) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class FullError(BusyError):
    """There is no room for more bytes, until some are deleted."""


class StartupError(SchedulerError):
    """The service cannot start with these settings or this data."""
