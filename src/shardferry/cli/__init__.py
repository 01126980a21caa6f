"""The `shardferry` command. Commands import the engine when they run, so that `--help` answers at once."""

import io
import logging
import sys

from shardferry.cli.app import app
from shardferry.cli.logs import start_logging, stop_logging
from shardferry.errors import ConfigError, ShardferryError, SpanError

__all__ = ["main"]


def main() -> None:
    """Exits with 0 when done, 1 when something failed or is blocked, and 2 for a bad config or request."""
    start_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A table's name need not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="shardferry")
    except (ShardferryError, OSError) as error:
        logging.getLogger(__name__).error("%s", error)
        sys.exit(2 if isinstance(error, ConfigError | SpanError) else 1)
    finally:
        stop_logging()
