"""Check nodes against pydantic models, and report the first mistake with its file and line."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from shardferry.config.files import Place, SizeLimits
from shardferry.config.variables import split_variables
from shardferry.errors import ConfigError
from shardferry.suggestions import choose_from

_MAPPING = ("a mapping", "Write `key: value` entries under it.")
_NUMBER = ("a number", "Write digits, with no unit or commas.")
_SIZE = ("a size", "Write a number of bytes, or a size such as 4MB or 4MiB.")
# What each kind of pydantic error wanted, and the remedy.
_WANTED = {
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "list_type": ("a list", "Write it as [a, b]."),
    "string_type": ("text", "Give it one value, in quotes if it is `null` or starts with a bracket."),
    "int_type": _NUMBER,
    "int_parsing": ("a whole number", _NUMBER[1]),
    "float_type": _NUMBER,
    "float_parsing": _NUMBER,
    "bool_type": ("true or false", "Write one of the two."),
    "bool_parsing": ("true or false", "Write one of the two."),
    "byte_size": _SIZE,
    "byte_size_unit": _SIZE,
}


class Section(BaseModel):
    """A mapping with known keys. A key with no value counts as absent, unless it is `nullable`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    shorthand: ClassVar[str | None] = None  # the key that a bare value stands for
    nullable: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {cls.shorthand: data} if cls.shorthand and data is not None else data
        fields = cls.model_fields
        for key in data:
            if key not in fields and all(key != field.alias for field in fields.values()):
                raise PydanticCustomError("unknown_key", "unknown key", {"key": key, "known": tuple(fields)})
        return {key: value for key, value in data.items() if value is not None or key in cls.nullable}


S = TypeVar("S", bound=Section)


def read_section(model: type[S], place: Place, variables: Mapping[str, str] | None = None) -> S:
    """The node at `place` as `model`. With `variables`, each `${NAME}` in a value is filled in first."""
    try:
        return model.model_validate(_plain(place, variables, SizeLimits(place.path), 1))
    except ValidationError as error:
        problems = [_problem(place, details) for details in error.errors(include_url=False)]
        raise min(problems, key=lambda problem: problem[0])[1] from None


def _plain(place: Place, variables: Mapping[str, str] | None, limits: SizeLimits, depth: int) -> object:
    value, line = place.node.value, place.node.line
    limits.count(line, depth)
    if isinstance(value, dict):
        return {key: _plain(place / key, variables, limits, depth + 1) for key in value}
    if isinstance(value, list):
        return [_plain(place / index, variables, limits, depth + 1) for index in range(len(value))]
    if value is None:
        return None
    pieces = [value]
    if variables is not None and "${" in value:
        with place.locating_errors():
            pieces = [piece for piece, _ in split_variables(value, variables)]
    limits.count(line, depth, values=0, characters=sum(map(len, pieces)))
    return "".join(pieces)


def _problem(place: Place, details: ErrorDetails) -> tuple[int, ConfigError]:
    """The line and the error. The value is never repeated, since it may be a secret in the wrong place."""
    kind, context = details["type"], details.get("ctx", {})
    for step in details["loc"]:
        place /= step
    names = [repr(step) for step in details["loc"] if isinstance(step, str)]
    subject = names[-1] if names else "the file"
    if kind == "unknown_key":
        place /= context["key"]
        cause, remedy = f"unknown key {context['key']!r}", choose_from(context["key"], context["known"])
    elif kind == "missing":
        cause, remedy = f"{subject} is missing", "Add it to the entry that starts here."
    elif kind == "literal_error":
        cause, remedy = f"{subject} has an unknown value", f"Write {context['expected']}."
    elif kind in _WANTED:
        cause, remedy = f"{subject} must be {_WANTED[kind][0]}", _WANTED[kind][1]
    else:
        cause, remedy = f"{subject} is not valid", f"{details['msg'].replace('Input', 'It', 1)}."
    return place.node.line, place.error(cause, remedy)
