"""What a source needs to know of a table whose rows are placed with their parents."""

from dataclasses import KW_ONLY, asdict, dataclass
from typing import Self

from shardferry.model.schema import Column, ForeignKey
from shardferry.model.stored import stored

# An InheritedColumn is read with a tag before it: this one and the value, or the next alone, or an `orphan_tag`.
HAS_VALUE, IS_NULL = "=", "N"


def orphan_tag(level: int) -> str:
    """What a row inherits if its ancestor at this level is missing, where the parent is 0."""
    return str(level)


@stored("columns parent parent_columns")
@dataclass(frozen=True)
class ParentLink:
    """How a row finds its parent: by these columns of its own, in a unique key of the parent's table."""

    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]

    def is_by(self, key: ForeignKey) -> bool:
        """Whether the foreign key joins the same columns to the same parent."""
        ours, its = ({(a.lower(), b.lower()) for a, b in zip(k.columns, k.parent_columns)} for k in (self, key))
        return not key.parent_schema and key.parent == self.parent and ours == its

    def __str__(self) -> str:
        return ", ".join(f"{ours} = {self.parent}.{its}" for ours, its in zip(self.columns, self.parent_columns))


@stored("links columns")
@dataclass(frozen=True)
class Ancestry:
    """The way from a table up to the ancestor that has the sharding columns, and those columns."""

    links: tuple[ParentLink, ...]
    columns: tuple[str, ...]

    def placing_columns(self, level: int) -> tuple[str, ...]:
        """The columns of the ancestor at this level that decide where it lies."""
        return self.links[level + 1].columns if level + 1 < len(self.links) else self.columns


@dataclass(frozen=True)
class InheritedColumn(Column):
    """An ancestor's column, which the source looks up for each row of `table` in the statement that reads the row."""

    _: KW_ONLY
    table: str
    links: tuple[ParentLink, ...]

    @classmethod
    def of(cls, column: Column, table: str, links: tuple[ParentLink, ...]) -> Self:
        return cls(**asdict(column), table=table, links=links)

    @property
    def field(self) -> str:
        return f"{self.name}\0inherited"
