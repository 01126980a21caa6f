"""The programs that shardferry is measured against. The Python ones get an environment of their own."""

import shutil
import subprocess
import sys
from pathlib import Path

from shardferry.errors import ShardferryError
from shardferry.local.programs import fetch

NO_TELEMETRY = {"RUNTIME__DLTHUB_TELEMETRY": "false", "DAGSTER_DISABLE_TELEMETRY": "1"}
MYDUMPER, MYSQLDUMP = "mydumper + myloader", "mysqldump | mysql"
DLT, REPLICA, LIBRARY = "dlt", "MySQL's replica", "python-mysql-replication"
DUCKDB, CLIENT = "DuckDB, to one Parquet file", "mysql client, to /dev/null"
# The name of each figure of a peer starts with one of these.
NAMES = MYDUMPER, MYSQLDUMP, DLT, REPLICA, LIBRARY, DUCKDB, CLIENT
_REQUIREMENTS = Path(__file__).with_name("peers.txt")


def python(work: Path) -> Path:
    folder, wanted = work / "peers", _REQUIREMENTS.read_text()
    installed = folder / _REQUIREMENTS.name
    if not installed.exists() or installed.read_text() != wanted:
        print(f"Installing the peers into {folder}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "--requirement", _REQUIREMENTS], check=True)
        installed.write_text(wanted)
    return folder / "bin/python"


def mysql_clients() -> Path:
    """The folder of `mysql` and `mysqldump`."""
    return fetch("mysqldump", "mysql-client 8.4.*").parent


def require_mydumper() -> None:
    if not (shutil.which("mydumper") and shutil.which("myloader")):
        raise ShardferryError("mydumper and myloader are not on PATH", remedy="Run `apt-get install mydumper`.")
