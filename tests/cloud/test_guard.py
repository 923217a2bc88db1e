"""The guard, shown the events that Python raises before a look-up or a connection. None is made."""

import socket
import subprocess
import sys
from unittest.mock import Mock

import grpc
import pytest

from tests.cloud import guard
from tests.cloud.emulators import GUARDED

GOOGLE = ["metadata.google.internal", "METADATA.", "datastore.googleapis.com", "x.appspot.com"]
METADATA = ["169.254.169.254", "::ffff:169.254.169.254", "fd20:ce::254"]


@pytest.mark.parametrize("host", GOOGLE + METADATA)
def test_the_events_of_a_look_up_or_connection_are_refused(refused_hosts, host):
    events = [("socket.connect", None, (host, 80))]
    events += [("socket.getaddrinfo", host, 80, 0, 0, 0)] if host in GOOGLE else []
    for event in events:
        with pytest.raises(guard.RefusedHostError):
            sys.audit(*event)
        assert refused_hosts.pop() == host


def test_real_sockets_and_channels_pass_through_the_guard(refused_hosts, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
        socket.create_connection((host, port)).close()
        monkeypatch.setattr(guard, "is_metadata_address", lambda other: other == host)
        with socket.socket() as client, pytest.raises(guard.RefusedHostError):
            client.connect((host, port))
        with pytest.raises(guard.RefusedHostError):
            grpc.insecure_channel(f"{host}:{port}")
        with pytest.raises(guard.RefusedHostError):
            grpc.secure_channel(f"dns:///{host}:{port}", grpc.local_channel_credentials())
    assert refused_hosts == [host] * 3
    refused_hosts.clear()


def test_no_channel_to_google_is_opened():
    open_channel, refused = Mock(), []
    with pytest.raises(guard.RefusedHostError):
        guard.Guard(refused.append).checking(open_channel)("cloudtasks.googleapis.com:443")
    assert (refused, open_channel.called) == (["cloudtasks.googleapis.com"], False)


def test_a_guarded_process_ends_at_a_refusal():
    code = "import sys; sys.audit('socket.gethostbyname', 'metadata')"
    ended = subprocess.run([sys.executable, "-c", code], env=GUARDED, capture_output=True)
    assert (ended.returncode, ended.stderr) == (70, b"No test may reach for metadata.\n")
