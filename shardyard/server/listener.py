"""The socket that the server listens on."""

import errno
import socket

from handlers.browsers import is_loopback
from scheduler.errors import StartupError

_BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    """Bound here rather than by gunicorn, for a clear error and to learn a port chosen for us."""
    if not is_loopback(host):
        raise StartupError(
            f"--host is {host}, but whoever can reach this server can run code on its workers, "
            "so it listens on loopback only."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartupError(f"Port {port} is in use. Choose another with --port.") from None
        raise StartupError(f"Cannot listen on {host} port {port}: {error.strerror}.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
