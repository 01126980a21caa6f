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
    """A value of `--log-format`."""

    TEXT = "text"
    JSON = "json"


class _Handler(logging.Handler):
    """A handler that looks standard error up for each record, since progress bars replace it while they are shown."""

    as_json = False

    def emit(self, record: logging.LogRecord) -> None:
        typer.echo(_json_line(record) if self.as_json else _text_line(record), err=True)


_handler = _Handler()
_format_traceback = logging.Formatter().formatException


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
    Format | None,
    typer.Option(
        "--log-format",
        metavar="FORMAT",
        callback=_choose,
        help=f"`text` or `json`, for standard error. Default: ${_VARIABLE}.",
    ),
]


def _text_line(record: logging.LogRecord) -> str:
    prefix = "" if record.levelno <= logging.INFO else f"{record.levelname.capitalize()}: "
    lines = [*map(printable, (prefix + record.getMessage()).split("\n"))]
    if record.exc_info:
        lines.append(_format_traceback(record.exc_info))
    return "\n".join(lines)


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
    line |= getattr(record, "fields", {})
    if record.exc_info:
        line["traceback"] = _format_traceback(record.exc_info)
    return json.dumps(line)
