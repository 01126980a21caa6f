"""Move live tables out of sharded MySQL: into other shards, or into a Parquet lake."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardferry.lake import read_table
    from shardferry.pipelines.component import ShardferryComponent

__all__ = ["ShardferryComponent", "read_table"]
_MODULES = {"ShardferryComponent": "shardferry.pipelines.component", "read_table": "shardferry.lake"}


def __getattr__(name: str) -> Any:
    # On first use, so that `shardferry --help` does not wait for Arrow, Delta and Dagster to load.
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    """`dg list components` looks for the component here."""
    return sorted({*globals(), *__all__})
