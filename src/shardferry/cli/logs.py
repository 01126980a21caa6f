"""What the commands say on standard error, as text or as JSON lines."""

import json
import logging
import os
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from shardferry.cli.output import printable
from shardferry.errors import ShardferryError

_VARIABLE = "SHARDFERRY_LOG_FORMAT"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class _Handler(logging.Handler):
    """Looks standard error up each time, since progress bars replace it while they are shown."""

    as_json = False

    def emit(self, record: logging.LogRecord) -> None:
        typer.echo(_json_line(record) if self.as_json else _text_line(record), err=True)


_handler = _Handler()


def start_logging() -> None:
    _handler.as_json = os.environ.get(_VARIABLE, "").lower() == Format.JSON
    logging.getLogger().addHandler(_handler)
    logging.getLogger("shardferry").setLevel(logging.INFO)


def stop_logging() -> None:
    logging.getLogger().removeHandler(_handler)


def logs_json() -> bool:
    return _handler.as_json


def _choose(wanted: Format | None) -> None:
    if wanted:
        _handler.as_json = wanted == Format.JSON


LogFormat = Annotated[
    Format | None, typer.Option("--log-format", callback=_choose, help=f"Of standard error. Default: ${_VARIABLE}.")
]


def _text_line(record: logging.LogRecord) -> str:
    prefix = "" if record.levelno <= logging.INFO else f"{record.levelname.capitalize()}: "
    lines = [*map(printable, (prefix + record.getMessage()).split("\n"))]
    return "\n".join([*lines, *_traceback(record)])


def _json_line(record: logging.LogRecord) -> str:
    line: dict[str, object] = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "message": record.getMessage(),
    }
    for argument in record.args if isinstance(record.args, tuple) else ():
        if isinstance(argument, ShardferryError):
            names = ("workflow", "shard", "table", "cause", "remedy")
            line |= {name: value for name in names if (value := getattr(argument, name))}
    return json.dumps(line | getattr(record, "fields", {}) | dict(zip(["traceback"], _traceback(record))))


def _traceback(record: logging.LogRecord) -> list[str]:
    return [logging.Formatter().formatException(record.exc_info)] if record.exc_info else []
