"""Delta's retention properties, and the intervals that they hold."""

import re

FILE_RETENTION, LOG_RETENTION = "delta.deletedFileRetentionDuration", "delta.logRetentionDuration"
DEFAULT_FILE_HOURS, DEFAULT_LOG_HOURS = 7 * 24, 30 * 24
_INTERVAL = re.compile(r"\s*(?:interval\s+)?(\d+)\s+(hour|day|week)s?\s*", re.IGNORECASE)
_UNIT_HOURS = {"hour": 1, "day": 24, "week": 7 * 24}


def interval_hours(interval: str) -> int:
    """0 for a unit below an hour, or a spelling that not every Delta writer reads."""
    found = _INTERVAL.fullmatch(interval)
    return int(found[1]) * _UNIT_HOURS[found[2].lower()] if found else 0
