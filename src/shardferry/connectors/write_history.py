"""What a cutover needs to know of a shard's past: who else has written its tables."""

from collections.abc import Collection, Mapping
from typing import Protocol


class WriteHistory(Protocol):
    """The log of writes on one shard's primary.

    A bookmark is a moment in that history, as a string that only this class reads.
    """

    @property
    def unreadable(self) -> str | None:
        """Why its log could not be read, once that has been tried."""

    def bookmark(self, tables: Collection[str], *, is_ending: bool = False) -> str:
        """The present moment in the history of these tables. It may be slow.

        With `is_ending`, the fence's triggers or the checkpoints are about to go, and it relies on neither.
        """

    def renewed(self, bookmark: str) -> str:
        """A recent bookmark, moved up to the present moment. It is quick enough for the write pause."""

    def narrowed(self, bookmark: str, table: str) -> str:
        """The same moment, for one of its tables."""

    def were_altered(self, earlier: str, later: str) -> bool:
        """Whether any DDL touched the tables between two bookmarks that name the same ones."""

    def replaced_since(self, bookmark: str) -> dict[str, str]:
        """By table, how it was restored or emptied, as far as that shows without the log."""

    def bookmarks_at(self, earlier: str | None, position: str | None, high_watermark: str | None) -> list[str]:
        """Bookmarks for the checkpoint of a stream that reads this shard. `earlier` supplies what it does not hold."""

    def watch(self, since: Mapping[str, Collection[str | None]], *, only_losses: bool = False) -> None:
        """Choose the tables, each with the bookmarks to look from. None stands for a moment that has no bookmark.

        With `only_losses`, only what removes rows without logging them counts, such as a TRUNCATE or a restore.
        """

    def changes_by_others(self) -> dict[str, str]:
        """By table, the first change that shardferry did not make. A further call reads only what is new."""

    def unknown(self) -> set[str]:
        """The tables of which the log cannot tell."""

    def close(self) -> None: ...
