"""Which workflow writes a lake table, and in which of our formats."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import pyarrow as pa

from shardferry.connectors.delta.columns import MEMBER_FIELD
from shardferry.errors import ServerError
from shardferry.model.schema import SOURCE_SHARD, SOURCE_TABLE
from shardferry.model.stored import UNLESS_EMPTY, from_stored, stored, to_stored
from shardferry.model.workflow import Workflow

# A release refuses a format that it does not know. Earlier ones would take the rows under a deletion vector for live
# ones, and would undo a table's *shaping*: another name, computed columns, or added times.
_PLAIN, _WITH_VECTORS, _SHAPED, _SHAPED_WITH_VECTORS = 1, 2, 3, 4
OWNER_KEY = "shardferry"


@stored("workflow placement sources key format renamed_from is_merged")
@dataclass(frozen=True)
class Owner:
    """The workflow that writes a table. It is stored in the schema, which unlike commit metadata never expires."""

    workflow: str
    placement: str
    sources: list[str]
    key: list[str]
    format: int = field(default=_PLAIN, compare=False)
    # The one source table, if it has another name.
    renamed_from: Annotated[str | None, UNLESS_EMPTY] = None
    is_merged: Annotated[bool, UNLESS_EMPTY] = False

    @classmethod
    def of(cls, schema: pa.Schema, uri: str) -> Self | None:
        if (text := table_note(schema, OWNER_KEY)) is None:
            return None
        data = json.loads(text)
        if data["format"] > _SHAPED_WITH_VECTORS:
            raise ServerError(f"{uri} was written by a newer shardferry", remedy="Upgrade shardferry.")
        return from_stored(cls, data)

    @property
    def text(self) -> str:
        return json.dumps(to_stored(self))

    @property
    def has_vector_format(self) -> bool:
        return self.format in (_WITH_VECTORS, _SHAPED_WITH_VECTORS)

    @property
    def has_shaped_format(self) -> bool:
        return self.format >= _SHAPED

    def with_vector_format(self) -> Self:
        return replace(self, format=_SHAPED_WITH_VECTORS if self.has_shaped_format else _WITH_VECTORS)

    def with_shaped_format(self) -> Self:
        return replace(self, format=_SHAPED_WITH_VECTORS if self.has_vector_format else _SHAPED)

    def writing(self, workflow: Workflow, table: str) -> Self:
        """The owner as it is if the workflow writes this source table's rows here."""
        name, member = workflow.rename.target_of(table)
        renamed_from = table if member is None and name != table else None
        return replace(self, workflow=workflow.name, renamed_from=renamed_from, is_merged=member is not None)

    @property
    def partition_columns(self) -> list[str]:
        return [SOURCE_SHARD, SOURCE_TABLE] if self.is_merged else [SOURCE_SHARD]

    def table_schema(self, fields: Sequence[pa.Field], notes: Mapping[str, str]) -> pa.Schema:
        """These data columns and the partition columns. The first of those carries this owner, and the notes."""
        # deltalake ignores a new schema that differs only in the columns' order, so store a digest of the order.
        order = hashlib.sha256(json.dumps([each.name for each in fields]).encode()).hexdigest()[:16]
        shard = pa.field(SOURCE_SHARD, pa.string(), metadata={OWNER_KEY: self.text, "shardferry.order": order, **notes})
        return pa.schema([*fields, shard, MEMBER_FIELD] if self.is_merged else [*fields, shard])


def table_note(schema: pa.Schema, key: str) -> str | None:
    """What we have stored about the whole table, in the metadata of its first partition column."""
    notes = schema.field(SOURCE_SHARD).metadata if SOURCE_SHARD in schema.names else None
    text = (notes or {}).get(key.encode())
    return None if text is None else str(text.decode())
