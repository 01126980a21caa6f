"""A throwaway PostgreSQL server on loopback."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg2

from shardferry.local.mysqld import free_port
from shardferry.local.programs import fetch


@contextlib.contextmanager
def local_postgres():
    """Yields the port of a server with a superuser `postgres` and no passwords."""
    folder = Path(tempfile.mkdtemp(prefix="shardferry-pg-"))
    as_user, cache = {}, None
    if os.geteuid() == 0:
        # PostgreSQL refuses to run as root, and another user cannot read root's cache.
        cache = Path("/var/cache/shardferry")
        shutil.chown(folder, "nobody")
        as_user = {"user": "nobody"}
    programs = fetch("postgres", "postgresql 17.*", cache=cache).parent
    data, port = folder / "data", free_port()
    run = {"cwd": folder, "stdout": subprocess.DEVNULL, **as_user}
    subprocess.run(
        [programs / "initdb", "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N"], check=True, **run
    )
    options = ["-D", data, "-p", str(port), "-h", "127.0.0.1", "-k", "", "-F"]
    server = subprocess.Popen([programs / "postgres", *options], stderr=subprocess.DEVNULL, **run)
    try:
        deadline = time.monotonic() + 60
        while True:
            try:
                psycopg2.connect(host="127.0.0.1", port=port, user="postgres").close()
                break
            except psycopg2.OperationalError:
                if time.monotonic() > deadline or server.poll() is not None:
                    raise
                time.sleep(0.1)
        yield port
    finally:
        server.send_signal(signal.SIGQUIT)
        server.wait()
        shutil.rmtree(folder)
