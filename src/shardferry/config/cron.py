"""Checks schedules here, where the error can name a line, and not when Dagster loads the definitions."""

import re

from shardferry.errors import ConfigError

_SHORTHANDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
# Each field's title, its lowest and highest value, and names for the values from the lowest on.
_FIELDS = (
    ("minute", 0, 59, ()),
    ("hour", 0, 23, ()),
    ("day of the month", 1, 31, ()),
    ("month", 1, 12, _MONTHS),
    ("day of the week", 0, 7, _DAYS),
)
_ITEM = re.compile(r"(?:\*|(?P<first>[0-9a-z]{1,3})(?:-(?P<last>[0-9a-z]{1,3}))?)(?:/(?P<step>[1-9][0-9]?))?")
_REMEDY = 'Write five cron fields such as "*/5 * * * *", or "@hourly" or "@daily", or null for no schedule.'


def parse_schedule(text: str) -> str:
    """The schedule in lower case with single spaces. Raises ConfigError."""
    fields = text.lower().split()
    if len(fields) == 1 and fields[0] in _SHORTHANDS:
        return fields[0]
    if len(fields) != len(_FIELDS):
        raise ConfigError(f"the schedule {text!r} is not a cron expression", remedy=_REMEDY)
    _, _, days, months, _ = (_values(field, *rule) for field, rule in zip(fields, _FIELDS))
    if min(days) > max(_LONGEST_MONTHS[month - 1] for month in months):
        raise ConfigError(f"the schedule {text!r} names a date that never comes", remedy="Choose an earlier day.")
    return " ".join(fields)


def _values(field: str, title: str, low: int, high: int, names: tuple[str, ...]) -> set[int]:
    def number(word: str) -> int:
        return low + names.index(word) if word in names else int(word) if word.isdigit() else -1

    values: set[int] = set()
    for item in field.split(","):
        first = last = -1
        if found := _ITEM.fullmatch(item):
            first = number(found["first"]) if found["first"] else low
            last = number(found["last"]) if found["last"] else first if item == found["first"] else high
            last = high if found["last"] == "sun" and names is _DAYS else last
        if not found or not low <= first <= last <= high:
            raise ConfigError(f"the schedule's {title}, {item!r}, is not within {low}-{high}", remedy=_REMEDY)
        values.update(range(first, last + 1, int(found["step"] or 1)))
    return values
