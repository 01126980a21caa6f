"""Which workflow writes a lake table, and in which of our formats."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from shardferry.connectors.delta.files import SHARD
from shardferry.errors import ServerError
from shardferry.model.stored import from_stored, stored, to_stored

# A table has the second format once it may have deletion vectors. Earlier releases would read their deleted rows as
# live ones, and they refuse a format that they do not know.
PLAIN_FORMAT, VECTOR_FORMAT = 1, 2
OWNER_KEY = "shardferry"


@stored("workflow placement sources key format")
@dataclass(frozen=True)
class Owner:
    """The workflow that writes a table. It is stored in the schema, which unlike commit metadata never expires."""

    workflow: str
    placement: str
    sources: list[str]
    key: list[str]
    format: int = field(default=PLAIN_FORMAT, compare=False)

    @classmethod
    def of(cls, schema: pa.Schema, uri: str) -> Self | None:
        text = (schema.field(SHARD).metadata or {}).get(OWNER_KEY.encode()) if SHARD in schema.names else None
        if text is None:
            return None
        data = json.loads(text)
        if data["format"] > VECTOR_FORMAT:
            raise ServerError(f"{uri} was written by a newer shardferry", remedy="Upgrade shardferry.")
        return from_stored(cls, data)

    @property
    def text(self) -> str:
        return json.dumps(to_stored(self))

    def partition_field(self, columns: Sequence[str]) -> pa.Field:
        """The table's partition column, with this owner in its metadata."""
        # deltalake ignores a new schema that differs only in the columns' order, so store a digest of the order.
        order = hashlib.sha256(json.dumps(list(columns)).encode()).hexdigest()[:16]
        return pa.field(SHARD, pa.string(), metadata={OWNER_KEY: self.text, "shardferry.order": order})
