"""Sizes, durations, counts and shards as text, for the command line and for Dagster."""

from collections.abc import Sequence

_TENANTS_SHOWN = 4
# The name of the shard of a keyspace that has only one. It stays in JSON and in keys, and is never shown as a word.
ONLY_SHARD = "-"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.0f} {unit}" if unit == "B" or count >= 10 else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s"


def rough_duration(seconds: float) -> str:
    """For an estimate, which has no use for tenths of a second."""
    return f"{max(1, round(seconds))} s" if seconds < 120 else duration(seconds)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shard_text(name: str, side: str = "") -> str:
    """`target shard -80`, or `the target` if it has only one. `name` may list several, and `side` be left out."""
    if name == ONLY_SHARD:
        return f"the {side or 'only shard'}"
    return f"{side} shard {name}".lstrip()


def shard_cell(name: str, side: str) -> str:
    """For a table or a label, where it is plain that a shard is meant: `-80`, or `target` if it has only one."""
    return side if name == ONLY_SHARD else name


def tenants_text(tenants: Sequence[str]) -> str:
    """As in `tenant 7`, or `tenants 7, 12, 13, 14 and 5 more`."""
    more = f" and {len(tenants) - _TENANTS_SHOWN:,} more" if len(tenants) > _TENANTS_SHOWN else ""
    return f"tenant{'s' if len(tenants) > 1 else ''} {', '.join(tenants[:_TENANTS_SHOWN])}{more}"
