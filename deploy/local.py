"""Start this folder's deployment on one machine: PostgreSQL, Redis, Dagster and two Celery workers, on loopback."""

import argparse
import importlib.util
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from shardferry.assets.dagster_private import DAEMON_MODULE
from shardferry.assets.shared_store import require_shared_store
from shardferry.cli.dev import interrupted_by_signals
from shardferry.config import Config, find_config, load_config
from shardferry.demo import shop
from shardferry.errors import ConfigError, ServerError, ShardferryError
from shardferry.local.mysqld import LocalMySQL, find_mysqld
from shardferry.local.postgres import LocalPostgres, find_postgres
from shardferry.local.programs import fetch, on_path
from shardferry.local.server import free_port
from shardferry.pipelines.dev_server import HOST, Process, await_port, configured_port, require_free, running, url_of
from shardferry.pipelines.webserver import URL_VARIABLE
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.state import ControlStore

_INSTANCE_FILES = ("dagster.yaml", "workspace.yaml", "dagster_celery_config.py")
_STATE_VARIABLE = "SHARDFERRY_STATE"
_WORKERS = ("worker1", "worker2")
_say = partial(print, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python deploy/local.py", description=__doc__)
    parser.add_argument("-c", "--config", type=Path, help="default: as for every command, or else a throwaway shop")
    parser.add_argument("--folder", type=Path, help="for data and logs; default: .shardferry/deploy beside the config")
    parser.add_argument("--port", type=int, help="of the UI; default: that of dagster.url, or 3000")
    options = parser.parse_args()
    if options.port is not None and not 0 < options.port < 65536:
        parser.error("--port must be from 1 to 65535")
    try:
        with suppress(KeyboardInterrupt), interrupted_by_signals(), ExitStack() as stack:
            _deploy(stack, find_config(options.config), options.folder, options.port)
    except ShardferryError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    _say("Everything is stopped.")
    return 0


def _deploy(stack: ExitStack, path: Path | None, folder: Path | None, port: int | None) -> None:
    """Returns only by an exception. `stack` stops what was started, last first."""
    if not all(map(importlib.util.find_spec, ("dagster_celery", "redis"))):
        raise ConfigError("Celery is not installed", remedy="Install the extra: pip install 'shardferry[celery]'")
    if path is None and folder is not None:
        raise ConfigError("--folder keeps a config's data, and there is no config", remedy="Name one with --config.")
    is_sample, path = path is None, path or _start_shop(stack)
    folder = (folder or path.parent / ".shardferry" / "deploy").absolute()
    postgres = LocalPostgres(find_postgres(_say), folder / "postgres")
    shared = {"SHARDFERRY_CONFIG": str(path), _STATE_VARIABLE: postgres.url("shardferry")}
    os.environ.update(shared)
    config = load_config(path)
    require_shared_store(config.state_url, "CeleryRunLauncher", example=f"${{{_STATE_VARIABLE}}}")
    port = port or configured_port(config)
    require_free(port)

    home = _make_home(stack, folder)
    _say(f"Starting PostgreSQL, Redis, Dagster and {len(_WORKERS)} workers. Their logs are in {folder / 'logs'}.")
    stack.enter_context(postgres)
    for database in ("dagster", "shardferry"):
        postgres.ensure_database(database)
    idle = _discover_tables(config, start=is_sample)
    shared |= {
        "DAGSTER_HOME": str(home),
        "DAGSTER_POSTGRES_URL": postgres.url("dagster").replace("postgresql:", "postgresql+psycopg2:", 1),
    }
    services = _start_services(stack, folder, home, shared, port)

    (folder / "env").write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in shared.items()))
    _say(f"For the command line, run: . {shlex.quote(str(folder / 'env'))}")
    for name in _WORKERS:
        _say(f"{name} is process {services[name].pid}.")
    for name in idle:
        _say(f"{name} is not started: launch its assets, or run `shardferry start {name}`.")
    _say(f"Dagster is at {url_of(port)}. Ctrl-C stops everything.")
    assert postgres.process is not None
    _watch({"postgres": postgres.process, **services}, folder)


def _start_shop(stack: ExitStack) -> Path:
    _say("There is no config, so this moves the demo's shop, which is deleted at the end.")
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shardferry-deploy-")))
    folder.chmod(0o711)  # Under root, PostgreSQL runs as another user.
    server = stack.enter_context(LocalMySQL(find_mysqld(_say), folder / "mysql"))
    shop.seed(server)
    path = shop.write_config(server, folder)
    path.write_text(f"state: ${{{_STATE_VARIABLE}}}\n{path.read_text()}")
    return path


def _make_home(stack: ExitStack, folder: Path) -> Path:
    """A copy of the instance's files, so that Dagster writes nothing into the checkout."""
    try:
        for name in ("dagster", "logs", "redis"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(folder / "lock", timeout=0))
        for name in _INSTANCE_FILES:
            shutil.copy(Path(__file__).with_name(name), folder / "dagster")
    except Timeout:
        raise ConfigError(f"a deployment is already running in {folder}", remedy="Stop it first.") from None
    except OSError as error:
        raise ConfigError(f"cannot write {folder}: {error.strerror}", remedy="Name another with --folder.") from None
    return folder / "dagster"


def _discover_tables(config: Config, *, start: bool) -> list[str]:
    """Finds the tables, so that the first graph has them. Returns the workflows that are not started."""
    with ControlStore(config.state_url) as store:
        moves = [Move(workflow, store) for workflow in config.workflows.values()]
        for move in moves:
            try:
                discover(move).check()
            except ServerError as error:
                print(f"Warning: {error}\nThe sensor will keep looking for tables.", file=sys.stderr)
            if start:
                move.set_started(True)
        return [move.name for move in moves if not move.is_started]


def _start_services(
    stack: ExitStack, folder: Path, home: Path, shared: Mapping[str, str], port: int
) -> dict[str, Process]:
    """The commands are those of docs/guides/deployment.md."""
    redis = on_path("redis-server", r"v=[78]\.") or fetch("redis-server", "redis-server 7.*", _say)
    redis_port, code_port = free_port(), free_port()
    environment = {
        **os.environ,
        **shared,
        "DAGSTER_REDIS_URL": f"redis://{HOST}:{redis_port}/0",
        "DAGSTER_CODE_HOST": HOST,
        "DAGSTER_CODE_PORT": str(code_port),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        URL_VARIABLE: url_of(port),
    }
    services: dict[str, Process] = {}

    def start(name: str, *command: object, listens: int | None = None) -> None:
        log = folder / "logs" / f"{name}.log"
        with log.open("ab") as out:
            services[name] = stack.enter_context(running([*map(str, command)], home, environment, out))
        if listens and not await_port(services[name], listens):
            raise ShardferryError(f"{name} did not start", remedy=f"See {log}.")

    python, code = (sys.executable, "-m"), ("-m", "shardferry.pipelines.definitions", "-a", "defs")
    persistence = ("--dir", folder / "redis", "--appendonly", "yes")
    start("redis", redis, "--bind", HOST, "--port", redis_port, *persistence, listens=redis_port)
    # Start the code server alone: it creates Dagster's tables, which several new processes would race to do.
    start("code", *python, "dagster", "code-server", "start", *code, "-h", HOST, "-p", code_port, listens=code_port)
    start("webserver", *python, "dagster_webserver", "-w", "workspace.yaml", "-h", HOST, "-p", port, listens=port)
    for name in _WORKERS:
        start(name, *python, "celery", "-A", "dagster_celery.app", "worker", "-n", f"{name}@%h", "-l", "INFO")
    start("daemon", *python, DAEMON_MODULE, "run", "-w", "workspace.yaml")
    return services


def _watch(services: dict[str, Process], folder: Path) -> None:
    """A worker that ends is not replaced, so that the user can watch the other take over."""
    while True:
        time.sleep(1)
        for name in [name for name, process in services.items() if process.poll() is not None]:
            ended = f"{name} ended with status {services.pop(name).returncode}"
            if name not in _WORKERS or services.keys().isdisjoint(_WORKERS):
                raise ShardferryError(ended, remedy=f"See its log, under {folder}.")
            _say(f"{ended}. The other worker takes its work over.")


if __name__ == "__main__":
    sys.exit(main())
