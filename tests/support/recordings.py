"""The state that a release left, as `tests/stored/record.py` saved it."""

import json
import shutil
import sqlite3
from contextlib import closing


def restore(recorded, folder, monkeypatch):
    """Makes a working copy, whose config the commands then use."""
    shutil.copytree(recorded, folder)
    for dump in folder.glob("*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(".db"))) as database:
            database.executescript(dump.read_text())
    monkeypatch.setenv("SHARDFERRY_CONFIG", str(folder / "shardferry.yaml"))
    return folder


def assert_shows_the_same(folder, cli):
    for command, shown in json.loads((folder / "shown.json").read_text()).items():
        assert _holds(cli(None, *command.split(), "--json").json, shown), command


def _holds(found, recorded):
    """A later version may add keys. Lag grows with the clock, and a test server has its own port and log."""
    if isinstance(recorded, dict):
        varying = ("lag_seconds", "port", "held_logs")
        return all(key in varying or _holds(found[key], value) for key, value in recorded.items())
    if isinstance(recorded, list):
        return len(found) == len(recorded) and all(map(_holds, found, recorded))
    return found == recorded
