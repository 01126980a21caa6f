"""Dagster's webserver and daemon on one config, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from shardferry.config import Config
from shardferry.errors import ConfigError, ShardferryError
from shardferry.pipelines.webserver import URL_VARIABLE

_HOST, _DEFAULT_PORT = "127.0.0.1", 3000
_START_SECONDS, _STOP_SECONDS = 180.0, 20.0
_INSTANCE = """\
telemetry:
  enabled: false
nux:
  enabled: false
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


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, port))
        except OSError:
            return False
        return True


def url_of(port: int) -> str:
    return f"http://{_HOST}:{port}"


@contextmanager
def dev_server(
    config: Config, home: Path, port: int, log: IO[bytes] | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """Entered once the webserver listens. Leaving it ends the server, and the runs that it started."""
    if not is_free(port):
        raise ConfigError(f"port {port} is in use, or not open to this user", remedy="Choose another with --port.")
    environment = os.environ | {
        "DAGSTER_HOME": str(home),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "SHARDFERRY_CONFIG": str(config.path),
        URL_VARIABLE: url_of(port),
    }
    with tempfile.TemporaryDirectory(prefix="shardferry-") as folder:
        # Dagster imports from the working folder first, and knows a sensor's state by the location's name.
        module = {
            "module_name": "shardferry.pipelines.definitions",
            "attribute": "defs",
            "working_directory": str(home),
        }
        workspace = Path(folder) / "workspace.yaml"
        location = {"python_module": module | {"location_name": config.dagster.location or "shardferry"}}
        workspace.write_text(json.dumps({"load_from": [location]}))
        command = [sys.executable, "-m", "dagster", "dev", "-w", str(workspace), "-h", _HOST, "-p", str(port)]
        # A session of its own makes its whole tree one process group, which can be ended together.
        process = subprocess.Popen(
            command, cwd=home, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        try:
            _await_port(process, port)
            yield process
        finally:
            _stop(process)


def _await_port(process: "subprocess.Popen[bytes]", port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((_HOST, port)) == 0:
                return
        time.sleep(0.2)
    raise ShardferryError("Dagster's webserver did not start", remedy="Its log says why.")


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """Dagster leaves its runs going when it stops. Told to end, they commit the chunk in hand and say so."""
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
            for _ in range(50):
                time.sleep(0.1)
                os.killpg(process.pid, 0)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
