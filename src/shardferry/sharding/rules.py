"""How each table of a keyspace is spread over its shards."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import reduce
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.errors import TableError
from shardferry.model.ancestry import Ancestry, InheritedColumn, ParentLink
from shardferry.model.schema import Column, Table
from shardferry.patterns import PatternMap
from shardferry.sharding.bucket_vindexes import Bucketed
from shardferry.sharding.parents import Child, NullShard, inherited_values, orphans_at
from shardferry.sharding.vindexes import Vindex

# ZEROFILL pads a number when MySQL prints it. An application writes 42 and not 00000042, and Vitess hashes that.
# A rule needs this among its params if the keyspace's rows were placed by the padded text.
KEEP_ZEROS = "`zerofill: keep`"
_ZEROFILL = re.compile(r"(\w*int|decimal|float|double)(?:\((\d+)(?:,(\d+))?\))? unsigned zerofill")


@dataclass(frozen=True)
class Sharded:
    """The rule that each row lives on the one shard whose range holds the vindex of these columns.

    With `links`, they are the columns of an ancestor: the row's parent, or that one's, and so on.
    """

    vindex: Vindex
    columns: tuple[str, ...]
    _: KW_ONLY
    # For the rows that have a NULL in one of the columns.
    null_shard: NullShard | None = None
    # Its file and line.
    origin: str = field(default="", compare=False)
    # The rest is set in a table's plan. These are the columns whose ids depend on whether ZEROFILL's padding is hashed.
    zerofill: tuple[str, ...] = ()
    # From the table up to the ancestor, and for each link the shard of the rows whose way ends there.
    links: tuple[ParentLink, ...] = ()
    orphan_shards: tuple[NullShard | None, ...] = ()
    # The columns as their own table defines them.
    definitions: tuple[Column, ...] = field(default=(), compare=False)

    def for_columns(self, columns: Sequence[Column]) -> Self:
        """The rule of a table whose sharding columns are these. Raises ConfigError if the vindex cannot take them."""
        vindex = self.vindex.for_columns(columns)
        padded = tuple(c.name for index, c in enumerate(columns) if vindex.hashes_text(index) and _is_padded(c.type))
        names = tuple(column.name for column in columns)
        return replace(self, vindex=vindex, columns=names, zerofill=padded, definitions=tuple(columns))

    def for_child(self, link: ParentLink, rule: Child) -> Self:
        """The rule of a table whose parent has this rule."""
        orphan_shards = rule.null_shard, *self.orphan_shards
        return replace(self, links=(link, *self.links), orphan_shards=orphan_shards, origin=rule.origin)

    @property
    def ancestry(self) -> Ancestry | None:
        return Ancestry(self.links, self.columns) if self.links else None

    @property
    def own_columns(self) -> tuple[str, ...]:
        """The table's own columns that decide where a row lies."""
        return self.links[0].columns if self.links else self.columns

    @property
    def own_null_shard(self) -> NullShard | None:
        """The `null_shard` in the table's own rule, and not in an ancestor's."""
        return self.orphan_shards[0] if self.links else self.null_shard

    @property
    def leaves_nulls_unplaced(self) -> bool:
        """Whether the table can hold a NULL or an orphan for which its own rule has no shard."""
        if self.links or self.null_shard:
            return self.own_null_shard is None
        nulls = [pa.nulls(1, pa.large_binary())] * len(self.columns)
        can_be_null = any(column.nullable for column in self.definitions)
        return can_be_null and bool(self.keyspace_ids(nulls, signed=[False] * len(nulls), rows=1).null_count)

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
        text = f"{self.vindex.identity}({columns})" + (" unpadded" if self.drops_zeros else "")
        if self.null_shard:
            text += f" null {json.dumps(self.null_shard.name)}"
        for link, shard in zip(self.links, self.orphan_shards):
            joined = sorted((ours.lower(), its.lower()) for ours, its in zip(link.columns, link.parent_columns))
            text += f" via {json.dumps([link.parent, joined, shard and shard.name])}"
        return text

    def columns_to_read(self, table: Table) -> tuple[Column, ...]:
        """What `ids_of` needs of the table's rows."""
        forms = map(self.vindex.form_of, self.definitions if self.links else table.select(self.columns))
        return tuple(InheritedColumn.of(column, table.name, self.links) if self.links else column for column in forms)

    def have_null(self, table: Table, rows: pa.Table) -> pa.Array:
        """Which of the rows have a NULL in a sharding column of their own."""
        masks = (rows[column.field].combine_chunks().is_null() for column in self.columns_to_read(table))
        return reduce(pc.or_, masks, pa.repeat(False, rows.num_rows))

    def ids_of(self, columns: Sequence[Column], rows: pa.Table) -> pa.Array:
        """`keyspace_ids` of rows as they are read, where `columns` are the `columns_to_read`."""
        read = [rows[column.field].combine_chunks() for column in columns]
        arrays = [inherited_values(each) if self.links else each for each in read]
        # Go by the columns' present types and not by `self.zerofill`, since the plan may be older than an ALTER.
        for index, column in enumerate(columns):
            if self.vindex.hashes_text(index) and _is_padded(column.type) and not self.vindex.keeps_zeros:
                arrays[index] = pc.replace_substring_regex(arrays[index], r"^0+(\d)", r"\1")
        ids = self.keyspace_ids(arrays, signed=[column.signed for column in columns], rows=rows.num_rows)
        for level, shard in enumerate(self.orphan_shards if read else ()):
            ids = pc.if_else(orphans_at(read[0], level), pa.scalar(shard and shard.id, pa.binary()), ids)
        return ids

    def keyspace_ids(self, columns: Sequence[pa.Array], *, signed: Sequence[bool], rows: int) -> pa.Array:
        """The id of each row as `pa.binary()`, null where the row cannot be mapped.

        `columns` are the rule's columns as large_binary arrays of MySQL's text form, and `signed` says which of
        them are signed integers.
        """
        ids = self.vindex.ids(columns, signed, rows)
        empty = pc.equal(pc.binary_length(ids), 0)
        if empty.true_count:
            ids = pc.if_else(empty, pa.scalar(None, pa.binary()), ids)
        if self.null_shard and any(column.null_count for column in columns):
            has_null = reduce(pc.or_, (column.is_null() for column in columns))
            ids = pc.if_else(has_null, pa.scalar(self.null_shard.id, pa.binary()), ids)
        return ids

    def __str__(self) -> str:
        if self.links:
            return f"parent({self.links[0]})"
        params = self.vindex.params.items() if isinstance(self.vindex, Bucketed) else ()
        arguments = ", ".join([*self.columns, *(f"{name}: {value}" for name, value in params)])
        return f"{self.vindex}({arguments})" if arguments else str(self.vindex)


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

    rules: PatternMap[Rule | Child | Refusal]

    @property
    def uses_keyranges(self) -> bool:
        """Whether any table is placed by a vindex, so that shards without `owns` must be named by their ranges."""
        return any(isinstance(rule, Sharded | Refusal) for _, rule in self.rules.entries)

    @property
    def bucket_vindexes(self) -> list[Bucketed]:
        """In the order of the rules."""
        vindexes = (rule.vindex for _, rule in self.rules.entries if isinstance(rule, Sharded))
        return [vindex for vindex in vindexes if isinstance(vindex, Bucketed)]

    def rule_for(self, table: str, schemas: Collection[str] = ()) -> Rule | Child | None:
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
