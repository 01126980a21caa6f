"""The history of writes on a renamed target."""

from collections.abc import Collection, Mapping

from shardferry.connectors.renaming.values import Renaming, renamed_keys
from shardferry.connectors.write_history import WriteHistory
from shardferry.model.renames import Renames


class RenamedHistory(Renaming):
    """The WriteHistory protocol, over a shard whose tables have other names. Bookmarks hold those."""

    def __init__(self, history: WriteHistory, renames: Renames) -> None:
        super().__init__(renames)
        self._history = history

    @property
    def unreadable(self) -> str | None:
        return self._history.unreadable

    def bookmark(self, tables: Collection[str], *, is_ending: bool = False) -> str:
        return self._history.bookmark(self._all_there(tables), is_ending=is_ending)

    def renewed(self, bookmark: str) -> str:
        return self._history.renewed(bookmark)

    def narrowed(self, bookmark: str, table: str) -> str:
        return self._history.narrowed(bookmark, self._there(table))

    def were_altered(self, earlier: str, later: str) -> bool:
        return self._history.were_altered(earlier, later)

    def replaced_since(self, bookmark: str) -> dict[str, str]:
        return renamed_keys(self._history.replaced_since(bookmark), self._back)

    def bookmarks_at(self, earlier: str | None, position: str | None, high_watermark: str | None) -> list[str]:
        return self._history.bookmarks_at(earlier, position, high_watermark)

    def watch(self, since: Mapping[str, Collection[str | None]], *, only_losses: bool = False) -> None:
        self._history.watch(renamed_keys(since, self._there), only_losses=only_losses)

    def changes_by_others(self) -> dict[str, str]:
        return renamed_keys(self._history.changes_by_others(), self._back)

    def unknown(self) -> set[str]:
        return {*map(self._back, self._history.unknown())}

    def close(self) -> None:
        self._history.close()
