"""Check nodes against pydantic models, and report the first mistake with its file and line."""

from collections.abc import Mapping
from itertools import takewhile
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
_OWNS = (
    "a value, a range or a list of those",
    'Write 7, "100..699" or [1, 3]. To give a shard the rows with a NULL, name it as `null_shard` in the rule.',
)
# The remedy for a key that is known, and is often written in another place than its own.
_MISPLACED = {
    "owns": "Only an entry of `shards` has `owns`. A keyspace with one `url` owns everything.",
    "null_shard": "It belongs in a rule under `sharding`, beside `vindex` or `parent`.",
    "count": "It belongs in a rule's params, as in `params: {count: 4}`.",
    "negative": "It belongs in a rule's params, as in `params: {count: 4, negative: floor}`.",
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
        # A list may hold 100,000 tenants, so one of texts without variables is taken whole.
        texts = [item.value for item in value if isinstance(item.value, str)]
        if texts and len(texts) == len(value) and not any("${" in text for text in texts):
            limits.count(line, depth + 1, values=len(texts), characters=sum(map(len, texts)))
            return texts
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
    steps = [*details["loc"], context["key"]] if kind == "unknown_key" else details["loc"]
    cut = None
    for step in steps:
        cut, place = _key_cut_by_comma(place, step), place / step
    names = [repr(step) for step in details["loc"] if isinstance(step, str)]
    subject = names[-1] if names else "the file"
    if kind == "unknown_key":
        key, known = context["key"], context["known"]
        cause, remedy = f"unknown key {key!r}", choose_from(key, known)
        if cut:
            remedy = _comma_remedy(cut)
        elif key in _MISPLACED:
            remedy = _MISPLACED[key]
        elif key == "type" and "vindex" in known:
            remedy = "Name the function under `vindex`. The type of a java_hash belongs in `params`."
    elif cut and "computed_columns" in steps:
        # What follows the comma may be a salt.
        cause = "inside { }, a comma has cut an expression short"
        remedy = 'Put it in double quotes, as in {email: "SHA2(email, 256)"}.'
    elif cut and subject.strip("'").isdecimal():
        cause, remedy = f"{subject} has no value", _comma_remedy(cut)
    elif kind == "dict_type" and [*steps[-2:-1]] == ["computed_columns"]:
        cause, remedy = f"{subject} is taken for a table, and has no columns", 'Write `TABLE: {COLUMN: "expression"}`.'
    elif subject == "'owns'" and kind in ("string_type", "list_type"):
        cause, remedy = f"{subject} must be {_OWNS[0]}", _OWNS[1]
    elif kind == "missing":
        cause, remedy = f"{subject} is missing", "Add it to the entry that starts here."
    elif kind == "literal_error":
        cause, remedy = f"{subject} has an unknown value", f"Write {context['expected']}."
    elif kind in _WANTED:
        cause, remedy = f"{subject} must be {_WANTED[kind][0]}", _WANTED[kind][1]
    else:
        cause, remedy = f"{subject} is not valid", f"{details['msg'].replace('Input', 'It', 1)}."
    return place.node.line, place.error(cause, remedy)


def _key_cut_by_comma(mapping: Place, key: str | int) -> str | None:
    """`{owns: 1,3}` has a second key, 3, with no value. For such a key, the one whose value was meant to go on."""
    entries = mapping.node.value
    if not (isinstance(entries, dict) and isinstance(key, str) and key in entries and entries[key].value is None):
        return None
    before = [*takewhile(lambda name: name != key, entries)]
    is_cut = before and isinstance(entries[before[-1]].value, str) and entries[before[-1]].line == entries[key].line
    return before[-1] if is_cut else None


def _comma_remedy(key: str) -> str:
    return (
        f"Inside {{ }}, a comma ends the value of {key!r}. Write a list as [1, 3], a number without commas, and other"
        " text in quotes."
    )
