"""What the checks of a rebalance ask of a database that stays in use."""

from collections.abc import Collection
from typing import Protocol

import pyarrow as pa

from shardferry.connectors.target import Destination
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import ForeignKey, Table


class SharedDatabase(Protocol):
    """One shard's primary, which is only read. Each `require_` raises TableError, and each time limit TimeoutError."""

    def require_movable(self, table: Table) -> None:
        """That some of the table's rows can be fenced, and later removed, with no effect on the others."""

    def require_no_trigger(self, table: str) -> None: ...

    def require_fit(self, destination: Destination) -> None:
        """That the table is like the source's, and has no moving rows but the workflow's own."""

    def require_no_collision(self, destination: Destination, rows: pa.Table) -> None:
        """That no resident row holds a key or a unique value of these."""

    def unique_columns(self, table: str) -> tuple[str, ...]: ...

    def is_indexed(self, table: str, moving: MovingRows) -> bool:
        """False if an index could find the moving rows, and the table has none."""

    def row_across(
        self,
        table: Table,
        moving: MovingRows,
        key: ForeignKey,
        parent: MovingRows,
        *,
        is_child_moving: bool,
        seconds: float,
    ) -> str | None:
        """A moving row that refers to a resident row by this key, as in `id=7`. Or else the opposite."""

    def has_rows(self, table: str, moving: MovingRows, seconds: float) -> bool: ...

    def id_series(self) -> tuple[int, int]:
        """The server's auto_increment_increment and auto_increment_offset."""

    def numbered_tables(self, tables: Collection[Table]) -> list[str]:
        """Those in which two rows with the same AUTO_INCREMENT value collide."""

    def close(self) -> None: ...
