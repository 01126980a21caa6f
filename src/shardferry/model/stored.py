"""Convert values to and from the JSON in which they are stored, under field names that never change.

What one release has stored must open in every later one. So a stored class lists its stored names with `@stored`,
and renaming a field without saying what it is stored as fails at import.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from shardferry.errors import ServerError

_T = TypeVar("_T")


def stored(names: str, **renamed: str) -> Callable[[type[_T]], type[_T]]:
    """Decorate a dataclass. `names` has the fields that are stored under their own names, with spaces between.

    Each keyword is a field, and its value the name under which that field is stored.
    """
    stored_names = {name: name for name in names.split()} | renamed

    def pin(cls: Any) -> Any:
        if unlisted := {field.name for field in fields(cls)} ^ stored_names.keys():
            raise TypeError(f"@stored and the fields of {cls.__name__} disagree on {', '.join(sorted(unlisted))}")
        return with_config(ConfigDict(extra="forbid", alias_generator=lambda name: stored_names.get(name, name)))(cls)

    return pin


# As in `Annotated[int, UNLESS_EMPTY]`: a field that is stored only where it is used. Other records stay as they were.
UNLESS_EMPTY = Field(exclude_if=lambda value: not value)


def to_stored(value: object) -> dict[str, Any]:
    """A `@stored` value, ready for `json.dumps`."""
    data: dict[str, Any] = _adapter(type(value)).dump_python(value, by_alias=True)
    return data


def from_stored(cls: type[_T], data: Mapping[str, Any]) -> _T:
    """A field that an earlier release did not store gets its default. An unknown one is refused, and not dropped."""
    try:
        value: _T = _adapter(cls).validate_python(data)
    except ValidationError as error:
        problem = error.errors()[0]
        raise damaged(cls, f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].lower()}") from None
    return value


def damaged(cls: type, problem: str) -> ServerError:
    return ServerError(
        f"a stored {cls.__name__} record cannot be read ({problem})",
        remedy="If a newer shardferry wrote it, upgrade. Otherwise restore it from a backup; a lost control store can"
        " be rebuilt by `shardferry recover`.",
    )


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
