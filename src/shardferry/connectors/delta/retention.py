"""Make Delta remember replaced files, and keep its commits, for at least `lake_retention_hours`.

A Delta checkpoint and the clean-up of the log, whoever makes them, know only the table's properties.
"""

from collections.abc import Mapping

from shardferry.connectors.delta.intervals import (
    DEFAULT_FILE_HOURS,
    DEFAULT_LOG_HOURS,
    FILE_RETENTION,
    LOG_RETENTION,
    interval_hours,
)
from shardferry.connectors.delta.log import DeltaLog

# Never set below Delta's defaults: another tool's VACUUM would then take the files of a copy under way.
_DEFAULT_HOURS = {FILE_RETENTION: DEFAULT_FILE_HOURS, LOG_RETENTION: DEFAULT_LOG_HOURS}
# The retention that was last applied. It tells our values, which may be lowered again, from a user's longer ones.
_APPLIED = "shardferry.retentionHours"


def apply_retention(log: DeltaLog) -> None:
    """Set the table's retention properties. It commits only if one of them must change."""
    log.set_properties(lambda: _changes(log.properties, log.workflow.lake_retention_hours), "set its retention")


def _changes(properties: Mapping[str, str], hours: int) -> dict[str, str]:
    changes, applied = {}, properties.get(_APPLIED, "")
    for name, default in _DEFAULT_HOURS.items():
        present = interval_hours(properties[name]) if name in properties else default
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
