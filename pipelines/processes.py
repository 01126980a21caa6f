"""Dagster's own processes on this machine: start one, wait for its port, and end its whole tree."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from shardferry.errors import ConfigError

Process = subprocess.Popen[bytes]
HOST = "127.0.0.1"
_START_SECONDS, _STOP_SECONDS = 180.0, 20.0


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
        return True


def require_free(port: int, remedy: str = "Choose another with --port.") -> None:
    if not is_free(port):
        raise ConfigError(f"port {port} is in use, or not open to this user", remedy=remedy)


@contextmanager
def running(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], log: IO[bytes] | None
) -> Iterator[Process]:
    """Leaving it ends the process, and the runs that it started."""
    # A session of its own makes its whole tree one process group, which can be ended together.
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
    )
    try:
        yield process
    finally:
        _stop(process)


def await_port(process: Process, port: int) -> bool:
    """False if the process ends, or takes too long, before anything listens there."""
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return True
        time.sleep(0.2)
    return False


def _stop(process: Process) -> None:
    """Dagster leaves its runs going when it stops. On SIGTERM they commit the current chunk and end."""
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
            deadline = time.monotonic() + _STOP_SECONDS / 2
            while time.monotonic() < deadline:
                time.sleep(0.1)
                process.poll()  # A process that has ended stays in its group until it is waited for.
                os.killpg(process.pid, 0)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
