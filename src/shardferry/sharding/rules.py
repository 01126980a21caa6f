"""How each table of a keyspace is spread over its shards."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.errors import TableError
from shardferry.model.schema import Column
from shardferry.patterns import PatternMap
from shardferry.sharding.vindexes import Vindex

# ZEROFILL pads a number when MySQL prints it. An application writes 42 and not 00000042, and Vitess hashes that.
# A rule needs this among its params if the keyspace's rows were placed by the padded text.
KEEP_ZEROS = "`zerofill: keep`"
_ZEROFILL = re.compile(r"(\w*int|decimal|float|double)(?:\((\d+)(?:,(\d+))?\))? unsigned zerofill")


@dataclass(frozen=True)
class Sharded:
    """The rule that each row lives on the one shard whose range holds the vindex of these columns."""

    vindex: Vindex
    columns: tuple[str, ...]
    # In a table's plan: the columns whose ids depend on whether ZEROFILL's padding is hashed.
    zerofill: tuple[str, ...] = ()

    def for_types(self, types: Mapping[str, str]) -> Self:
        """The rule with `zerofill` filled in, from a table's SQL types by column."""
        hashed = [column for index, column in enumerate(self.columns) if self.vindex.hashes_text(index)]
        return replace(self, zerofill=tuple(column for column in hashed if _is_padded(types[column])))

    @property
    def keeps_zeros(self) -> bool:
        return bool(self.zerofill) and self.vindex.keeps_zeros

    @property
    def drops_zeros(self) -> bool:
        return bool(self.zerofill) and not self.vindex.keeps_zeros

    @property
    def identity(self) -> str:
        """Equal for rules that place rows alike, and safe to store. Column names count without their case."""
        columns = ",".join(json.dumps(column.lower()) for column in self.columns)
        return f"{self.vindex.identity}({columns})" + (" unpadded" if self.drops_zeros else "")

    def ids_of(self, columns: Sequence[Column], rows: pa.Table) -> pa.Array:
        """`keyspace_ids` of rows as they are read, where `columns` are the rule's in their text form."""
        arrays = [rows[column.field].combine_chunks() for column in columns]
        # Go by the columns' present types and not by `self.zerofill`, since the plan may be older than an ALTER.
        for index, column in enumerate(columns):
            if self.vindex.hashes_text(index) and _is_padded(column.type) and not self.vindex.keeps_zeros:
                arrays[index] = pc.replace_substring_regex(arrays[index], r"^0+(\d)", r"\1")
        return self.keyspace_ids(arrays, signed=[column.signed for column in columns], rows=rows.num_rows)

    def keyspace_ids(self, columns: Sequence[pa.Array], *, signed: Sequence[bool], rows: int) -> pa.Array:
        """The id of each row as `pa.binary()`, null where the row cannot be mapped.

        `columns` are the rule's columns as large_binary arrays of MySQL's text form, and `signed` says which of
        them are signed integers.
        """
        ids = self.vindex.ids(columns, signed, rows)
        empty = pc.equal(pc.binary_length(ids), 0)
        return pc.if_else(empty, pa.scalar(None, pa.binary()), ids) if empty.true_count else ids

    def __str__(self) -> str:
        return f"{self.vindex}({', '.join(self.columns)})" if self.columns else str(self.vindex)


@dataclass(frozen=True)
class Reference:
    """The rule that every shard holds a whole copy."""

    identity = "reference"

    def __str__(self) -> str:
        return "reference"


Rule = Sharded | Reference


@dataclass(frozen=True)
class Refusal:
    """A placeholder for a rule that cannot be followed, so that only the tables that use it are blocked."""

    cause: str
    remedy: str | None


@dataclass(frozen=True)
class Sharding:
    """A keyspace's rules, whether written inline or read from a VSchema."""

    rules: PatternMap[Rule | Refusal]

    @property
    def uses_keyranges(self) -> bool:
        """Whether any table is placed by keyspace id, so that shard names must be ranges."""
        return any(not isinstance(rule, Reference) for _, rule in self.rules.entries)

    def rule_for(self, table: str, schemas: Collection[str] = ()) -> Rule | None:
        """Raises TableError where the table's rule cannot be followed, or two patterns tie."""
        rule = self.rules.best(table, schemas)
        if isinstance(rule, Refusal):
            raise TableError(rule.cause, remedy=rule.remedy, table=table)
        return rule


def _is_padded(sql_type: str) -> bool:
    """Whether a value of this type can be read with zeros before its first digit."""
    found = _ZEROFILL.fullmatch(sql_type.lower())
    if found is None:
        return False
    kind, digits, scale = found.groups()
    if kind == "double" and digits:
        return False  # It is read through a multiplication, which drops the padding.
    if kind == "float" and digits:
        return int(digits) - int(scale) - bool(int(scale)) > 1  # Its width counts the point.
    return digits is None or int(digits) - int(scale or 0) > 1
