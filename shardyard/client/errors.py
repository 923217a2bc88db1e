"""The ways a call can fail, told apart by what the caller should do next."""


class ShardyardError(Exception):
    """Any failure of the client. Its text is fit to show to a user."""


class SettingError(ShardyardError):
    """The server's address or the token cannot be used, so nothing was sent."""


class RefusedError(ShardyardError):
    """The server understood the call and said no. Repeating it will not help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class UnavailableError(ShardyardError):
    """The server did not answer, or had a passing fault. The call may have taken effect."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class BadReplyError(ShardyardError):
    """Something answered, but not as a Shardyard server does."""


class FileError(ShardyardError):
    """A file cannot be sent, fetched or read, and that would be so anywhere."""
