"""The parts of the worker that need no server."""

import errno
import os
import threading
import time
from pathlib import Path

import pytest

from shardyard.client.host import MAX_LOG_CHUNK_BYTES, KeyValue, Task
from shardyard.worker import outcome
from shardyard.worker.environment import task_environment
from shardyard.worker.folders import WorkFolder
from shardyard.worker.output import Recorder, Uploader
from shardyard.worker.process import ProcessGroup


def environment_of(**fields):
    ids = {"request_id": "1", "command_id": "1", "task_id": "1-1-0", "attempt_id": "a"}
    task = Task(**ids, argv=["true"], device_serials=["h:slot-0", "h:slot-1"], **fields)
    inherited = {"PATH": "/bin", "LC_TIME": "C", "SHARDYARD_TOKEN": "secret", "AWS_KEY": "secret"}
    return task_environment(task, hostname="h", cache_dir=Path("/c"), worker_environment=inherited)


def test_the_environment_of_an_unsharded_task():
    assert environment_of() == {
        "PATH": "/bin",
        "LC_TIME": "C",
        "SHARDYARD_SHARD_INDEX": "0",
        "SHARDYARD_SHARD_COUNT": "1",
        "SHARDYARD_RUN_INDEX": "0",
        "SHARDYARD_ATTEMPT_INDEX": "0",
        "SHARDYARD_DEVICE_SERIALS": "h:slot-0,h:slot-1",
        "SHARDYARD_HOST": "h",
        "SHARDYARD_CACHE_DIR": "/c",
    }


def test_a_request_overrides_the_workers_variables_but_not_its_own_shard():
    env_vars = [KeyValue("PATH", "/opt"), KeyValue("GTEST_SHARD_INDEX", "0")]

    environment = environment_of(env_vars=env_vars, shard_index=2, shard_count=3)

    assert (environment["PATH"], environment["GTEST_SHARD_INDEX"]) == ("/opt", "2")


@pytest.mark.parametrize(
    ("error", "event_type"),
    [
        (OSError(errno.EACCES, "Permission denied"), "ConfigurationError"),
        (ValueError("illegal environment variable name"), "ConfigurationError"),
        (OSError(errno.EAGAIN, "Resource temporarily unavailable"), "ExecuteFailed"),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "ExecuteFailed"),
    ],
)
def test_a_failed_start_is_retried_only_if_the_host_is_at_fault(error, event_type):
    assert outcome.not_started("tool", error).type == event_type


@pytest.mark.parametrize(
    ("program", "hint"), [("make test", "sh -c"), ("./run", "empty folder"), ("tool", "PATH")]
)
def test_a_missing_program_comes_with_the_likely_reason(program, hint):
    missing = OSError(errno.ENOENT, "No such file or directory")

    assert hint in outcome.not_started(program, missing).data["error"]


def test_removing_a_folder_does_not_follow_links_out_of_it(tmp_path):
    (tmp_path / "kept").mkdir(mode=0o500)
    folder = WorkFolder(tmp_path / "work").new_attempt()
    (folder.work / "link").symlink_to(tmp_path / "kept")
    folder.work.chmod(0o500)

    folder.remove()

    assert not folder.root.exists()
    assert (tmp_path / "kept").stat().st_mode & 0o777 == 0o500


def test_recording_ends_even_if_something_still_holds_the_pipe(tmp_path):
    recorder = Recorder(tmp_path / "output")
    held = os.dup(recorder.input_fd)
    os.write(held, b"last words")

    recorder.close()

    os.close(held)
    assert (tmp_path / "output").read_bytes() == b"last words"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_noted_and_does_not_block_the_writer():
    recorder = Recorder(Path("/dev/full"))

    os.write(recorder.input_fd, bytes(3_000_000))
    recorder.close()

    assert recorder.error.errno == errno.ENOSPC


def test_a_growing_file_is_sent_once_in_bounded_chunks(tmp_path):
    path = tmp_path / "output"
    path.write_bytes(b"first")
    sent = []
    has_sent = threading.Event()
    uploader = Uploader(path, lambda offset, chunk: (sent.append((offset, chunk)), has_sent.set()))
    has_sent.wait()

    with path.open("ab") as file:
        file.write(bytes(MAX_LOG_CHUNK_BYTES + 1))
    uploader.finish()

    assert b"".join(chunk for _, chunk in sent) == path.read_bytes()
    assert sent[1][0] == len(b"first")
    assert max(len(chunk) for _, chunk in sent) <= MAX_LOG_CHUNK_BYTES


def start(script, folder):
    with Path(os.devnull).open("wb") as output:
        return ProcessGroup(
            ["sh", "-c", script], cwd=folder, environment=os.environ, output_fd=output.fileno()
        )


def test_a_child_gets_its_grace_although_its_parent_died_at_once(tmp_path):
    child = "trap 'sleep 0.2; touch tidied; exit' TERM; touch ready; while :; do sleep 0.05; done"
    group = start(f"({child}) & wait", tmp_path)
    while not (tmp_path / "ready").exists():
        time.sleep(0.01)

    assert group.terminate(grace_seconds=30)

    assert group.wait() < 0
    assert (tmp_path / "tidied").exists()


def test_a_program_that_has_exited_is_not_terminated(tmp_path):
    group = start("exit 3", tmp_path)

    assert group.wait() == 3
    assert not group.terminate(grace_seconds=1)
