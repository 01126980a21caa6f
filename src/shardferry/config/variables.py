"""`${NAME}` in values, filled from the environment and from the `.env` beside the config."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from shardferry.config.files import read_text
from shardferry.errors import ConfigError
from shardferry.suggestions import did_you_mean

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*+)(?::-(?P<default>[^{}]*+))?\})?")


def read_variables(folder: Path) -> dict[str, str]:
    """The environment over `.env`. The process's own environment is left as it is."""
    path = folder / ".env"
    if not path.is_file():  # `.env` is also a common name for a virtualenv's folder.
        return dict(os.environ)
    written = {}
    for line in parse_stream(io.StringIO(read_text(path))):
        if line.error:
            text = line.original.string
            number = line.original.line + text[: -len(text.lstrip())].count("\n")
            raise ConfigError(f"{path}:{number}: the line cannot be read", remedy='Write NAME=value or NAME="value".')
        if line.key and line.value is not None:
            written[line.key] = line.value
    return written | dict(os.environ)


def split_variables(text: str, variables: Mapping[str, str]) -> list[tuple[str, bool]]:
    """The pieces of the filled-in text, each with whether it came from a variable. Values are not searched again."""
    pieces = []
    position = 0
    for found in _VARIABLE.finditer(text):
        pieces.append((text[position : found.start()], False))
        pieces.append(("${", False) if found[0] == "$${" else (_value(found, variables), True))
        position = found.end()
    return [*pieces, (text[position:], False)]


def _value(found: re.Match[str], variables: Mapping[str, str]) -> str:
    name, default = found["name"], found["default"]
    if name is None:
        raise ConfigError(
            "a `${` does not start a variable", remedy="Write ${NAME} or ${NAME:-default}, or $${ for the text itself."
        )
    value = variables.get(name) if default is None else variables.get(name) or default
    if value is None:
        advice = f"Export it, or add a line {name}=... to the .env file beside the config."
        raise ConfigError(
            f"the variable {name} is not set", remedy=f"{did_you_mean(name, variables) or ''} {advice}".lstrip()
        )
    if re.search("[\ud800-\udfff]", value):
        raise ConfigError(f"the variable {name} is not valid UTF-8", remedy="Set it again from a UTF-8 terminal.")
    return value
