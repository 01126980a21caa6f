"""Dagster's own processes on this machine: start them on loopback, wait for their port, and end their whole tree."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from shardferry.config import Config
from shardferry.errors import ConfigError, ShardferryError
from shardferry.pipelines.webserver import URL_VARIABLE

Process = subprocess.Popen[bytes]
HOST = "127.0.0.1"
_START_SECONDS, _STOP_SECONDS = 180.0, 20.0
_DEFAULT_PORT = 3000
_MODULE = {"module_name": "shardferry.pipelines.definitions", "attribute": "defs"}
# Warnings that someone who ran `shardferry dev` can do nothing about: Dagster's advice to use `dg dev`, and a beta
# parameter that Dagster itself passes when it copies a sensor.
_IGNORED_WARNINGS = "ignore:Function `dev_command` is superseded,ignore:Parameter `owners` of initializer"
_INSTANCE = """\
telemetry:
  enabled: false
nux:
  enabled: false
# So that a source which is slow to answer, or a large launch, holds up no status asset.
sensors:
  use_threads: true
  num_workers: 4
retention:
  sensor:
    purge_after_days:
      skipped: 1
"""


def own_home(config: Config) -> Path:
    """A lasting DAGSTER_HOME beside the config. Its dagster.yaml is written once, and is then the user's."""
    home = config.path.parent / ".shardferry" / "dagster"
    try:
        home.mkdir(parents=True, exist_ok=True)
        if not (home / "dagster.yaml").exists():
            (home / "dagster.yaml").write_text(_INSTANCE)
    except OSError as error:
        raise ConfigError(f"cannot write {home}: {error.strerror}", remedy="Set DAGSTER_HOME to a folder.") from None
    return home


def configured_port(config: Config) -> int:
    try:
        return urlsplit(config.dagster.url or "").port or _DEFAULT_PORT
    except ValueError:
        raise ConfigError(f"{config.dagster.url} has no valid port", remedy="Correct `dagster.url`.") from None


def url_of(port: int) -> str:
    return f"http://{HOST}:{port}"


@contextmanager
def dev_server(config: Config, home: Path, port: int, log: IO[bytes] | None = None) -> Iterator[Process]:
    """Entered once the webserver listens. Leaving it ends the server, and the runs that it started."""
    require_free(port)
    environment = os.environ | {
        "DAGSTER_HOME": str(home),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "SHARDFERRY_CONFIG": str(config.path),
        URL_VARIABLE: url_of(port),
        "PYTHONWARNINGS": ",".join(filter(None, [_IGNORED_WARNINGS, os.environ.get("PYTHONWARNINGS")])),
    }
    with tempfile.TemporaryDirectory(prefix="shardferry-") as folder:
        # Dagster imports from the working folder first, and knows a sensor's state by the location's name.
        location = {"working_directory": str(home), "location_name": config.dagster.location or "shardferry"}
        workspace = Path(folder) / "workspace.yaml"
        workspace.write_text(json.dumps({"load_from": [{"python_module": _MODULE | location}]}))
        command = [sys.executable, "-m", "dagster", "dev", "-w", str(workspace), "-h", HOST, "-p", str(port)]
        with running(command, home, environment, log) as process:
            if not await_port(process, port):
                raise ShardferryError("Dagster's webserver did not start", remedy="Its log says why.")
            yield process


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
