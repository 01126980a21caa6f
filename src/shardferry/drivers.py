"""Load the code for one kind of database when it is first needed, since its driver may not be installed."""

import importlib
from typing import Any

from shardferry.errors import ConfigError

# The optional extra that installs each driver.
_EXTRAS = {"psycopg2": "postgres", "pymongo": "mongodb", "bson": "mongodb"}


def load(place: str) -> Any:
    """The object at `module:name`, within this package."""
    module, _, name = place.partition(":")
    try:
        return getattr(importlib.import_module(f"shardferry.{module}"), name)
    except ModuleNotFoundError as error:
        driver = (error.name or "").partition(".")[0]
        if driver not in _EXTRAS:
            raise
        raise ConfigError(
            f"this kind of database needs the driver {driver}, which is not installed",
            remedy=f"Install the extra: pip install 'shardferry[{_EXTRAS[driver]}]'",
        ) from None
