"""Make Delta remember replaced files, and keep its commits, for at least `lake_retention_hours`.

A Delta checkpoint and the clean-up of the log, whoever makes them, know only the table's properties.
"""

import re
from collections.abc import Mapping

from shardferry.connectors.delta.log import DeltaLog

DEFAULT_FILE_HOURS = 7 * 24
# Never set below Delta's defaults: another tool's VACUUM would then take the files of a copy under way.
_DEFAULT_HOURS = {"delta.deletedFileRetentionDuration": DEFAULT_FILE_HOURS, "delta.logRetentionDuration": 30 * 24}
# The retention that was last applied. It tells our values, which may be lowered again, from a user's longer ones.
_APPLIED = "shardferry.retentionHours"
_INTERVAL = re.compile(r"\s*(?:interval\s+)?(\d+)\s+(hour|day|week)s?\s*", re.IGNORECASE)
_UNIT_HOURS = {"hour": 1, "day": 24, "week": 7 * 24}


def apply_retention(log: DeltaLog) -> None:
    """Set the table's retention properties. It commits only if one of them must change."""
    log.set_properties(lambda: _changes(log.properties, log.workflow.lake_retention_hours), "set its retention")


def _changes(properties: Mapping[str, str], hours: int) -> dict[str, str]:
    changes, applied = {}, properties.get(_APPLIED, "")
    for name, default in _DEFAULT_HOURS.items():
        present = _hours(properties[name]) if name in properties else default
        needed = _needed(default, hours)
        is_ours = applied.isdecimal() and present == _needed(default, int(applied))
        if present < needed or (present > needed and is_ours):
            changes[name] = f"interval {needed} hours"
    return changes | {_APPLIED: str(hours)} if changes else {}


def _needed(default: int, hours: int) -> int:
    """A property's value for this retention.

    The log is kept longer than the files, as by default: a commit expires by its own age, however long it was the
    newest.
    """
    return default + max(0, hours - DEFAULT_FILE_HOURS)


def _hours(interval: str) -> int:
    """An interval in hours. 0 for a unit below an hour, or a spelling that not every Delta writer reads."""
    found = _INTERVAL.fullmatch(interval)
    return int(found[1]) * _UNIT_HOURS[found[2].lower()] if found else 0
