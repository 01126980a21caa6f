"""Move live tables out of sharded MySQL: into other shards, or into a Parquet lake."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardferry.lake import read_table

__all__ = ["read_table"]


def __getattr__(name: str) -> Any:
    # On first use, so that `shardferry --help` does not wait for Arrow and Delta to load.
    if name == "read_table":
        from shardferry.lake import read_table

        return read_table
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
