"""`dev` and `demo`: the commands that run servers on this machine until they are interrupted."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from shardferry.cli.options import ConfigPath, open_moves
from shardferry.errors import ConfigError, ServerError, ShardferryError
from shardferry.startup import hide_commit_retries

_Port = Annotated[int | None, typer.Option("--port", min=1, max=65535, help="Default: that of dagster.url, or 3000.")]


def dev(config: ConfigPath = None, port: _Port = None) -> None:
    """Run Dagster's UI and daemon on this config, until Ctrl-C."""
    from shardferry.config import load_config
    from shardferry.planning.discovery import discover

    loaded = load_config(config)
    with open_moves(loaded.path, None) as moves:
        for move in moves:
            try:
                discover(move).check()
            except ServerError as error:
                logging.getLogger(__name__).warning("%s\nThe sensor will keep looking for tables.", error)
        idle = [move.name for move in moves if not move.is_started]

    from shardferry.pipelines.dev_server import configured_port, dev_server, own_home, url_of

    given, port = os.environ.get("DAGSTER_HOME"), port or configured_port(loaded)
    home = Path(given).expanduser().absolute() if given else own_home(loaded)
    if not home.is_dir():
        raise ConfigError(f"DAGSTER_HOME is {home}, which is no folder", remedy="Make it, or unset the variable.")
    with suppress(KeyboardInterrupt), interrupted_by_signals(), dev_server(loaded, home, port) as server:
        print(f"Dagster is at {url_of(port)}, and keeps its history in {home}.", flush=True)
        for name in idle:
            print(f"{name} is not started: launch its assets, or run `shardferry start {name}`.", flush=True)
        raise ShardferryError(f"Dagster ended with status {server.wait()}", remedy="Its log above says why.")


def demo(
    ui: Annotated[bool, typer.Option("--ui", help="Leave the switch to you, with Dagster's UI running.")] = False,
    port: Annotated[
        int | None, typer.Option("--port", min=1, max=65535, help="For the UI. Default: 3000, or a free one.")
    ] = None,
    sqlite: Annotated[
        bool, typer.Option("--sqlite", help="Use SQLite files as shards, as it does where no MySQL can be had.")
    ] = False,
    tenant: Annotated[bool, typer.Option("--tenant", help="Move one tenant between two databases in use.")] = False,
) -> None:
    """Start a local MySQL, move a live shop from 2 shards to 4 and into a lake, verify it, and switch."""
    if tenant and (ui or port or sqlite):
        raise ConfigError("--tenant runs on MySQL, and without the UI", remedy="Give it no other flag.")
    hide_commit_retries()
    try:
        with interrupted_by_signals():
            from shardferry.demo.steps import run_demo
            from shardferry.demo.tenant import run_tenant_demo

            if tenant:
                run_tenant_demo()
            else:
                run_demo(ui=ui, port=port, sqlite=sqlite)
    except KeyboardInterrupt:
        typer.echo("Interrupted. The servers are stopped.", err=True)
        raise typer.Exit(130) from None


@contextmanager
def interrupted_by_signals() -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP raise KeyboardInterrupt. Only the first does, so that the clean-up can finish."""

    def handle(*_: object) -> None:
        for number in before:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
