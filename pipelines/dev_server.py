"""Dagster's webserver and daemon on one config, on loopback."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from shardferry.config import Config
from shardferry.errors import ConfigError, ShardferryError
from shardferry.pipelines.processes import HOST, Process, await_port, require_free, running
from shardferry.pipelines.webserver import URL_VARIABLE

_DEFAULT_PORT = 3000
_MODULE = {"module_name": "shardferry.pipelines.definitions", "attribute": "defs"}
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
