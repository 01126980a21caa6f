"""Check a schedule while the config loads, where the error can name a line and Dagster need not be imported."""

import re
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from croniter import croniter  # type: ignore[import-untyped]

from shardferry.errors import ConfigError

_FIELDS = {"minute": "0-59", "hour": "0-23", "day of the month": "1-31", "month": "1-12", "day of the week": "0-7"}
# Extensions such as `L`, `15W` and `5#2` are refused: Dagster has an older copy of croniter, which lacks some.
_PLAIN_ITEM = re.compile(r"(\*|([0-9]{1,3}|[a-z]{3})(-([0-9]{1,3}|[a-z]{3}))?)(/[0-9]{1,3})?")
_REMEDY = 'Write five cron fields such as "*/5 * * * *", or "@hourly" or "@daily", or null for no schedule.'


def parse_schedule(text: str) -> str:
    """The schedule in lower case with single spaces. Raises ConfigError."""
    fields = text.lower().split()
    schedule = " ".join(fields)
    if len(fields) == 1 and croniter.is_valid(schedule):
        return schedule
    if len(fields) != len(_FIELDS):
        raise ConfigError(f"the schedule {text!r} is not a cron expression", remedy=_REMEDY)
    for (title, bounds), field in zip(_FIELDS.items(), fields):
        for item in field.split(","):
            alone = " ".join(item if other == title else "*" for other in _FIELDS)
            if not (_PLAIN_ITEM.fullmatch(item) and croniter.is_valid(alone)):
                raise ConfigError(f"the schedule's {title}, {item!r}, is not within {bounds}", remedy=_REMEDY)
    _, _, days, months, _ = fields
    if "*" not in days + months and not croniter.is_valid(f"* * {days} {months} *", strict=True):
        raise ConfigError(f"the schedule {text!r} names a date that never comes", remedy="Choose an earlier day.")
    return schedule


def longest_interval(schedule: str) -> float:
    """The most seconds between two ticks. It is sampled from fixed dates, so it is the same whenever it is asked."""
    gaps = []
    # Every six hours of a week finds the gaps of nights and weekends, and each month those of the rarer schedules.
    starts = [datetime(2024, 1, day, hour, tzinfo=UTC) for day in range(1, 8) for hour in range(0, 24, 6)]
    for start in [*starts, *(datetime(2024, month, 15, tzinfo=UTC) for month in range(1, 13))]:
        ticks = croniter(schedule, start + timedelta(seconds=1))
        times = [ticks.get_prev(float), *(ticks.get_next(float) for _ in range(3))]
        gaps += [later - earlier for earlier, later in pairwise(times)]
    return float(max(gaps))
