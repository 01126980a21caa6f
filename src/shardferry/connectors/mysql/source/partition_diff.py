"""Follow a table's partitions through ALTER statements, to learn which rows they removed. The binlog has none."""

from collections.abc import Sequence

from shardferry.connectors.mysql.lexer import Token
from shardferry.model.schema import RemovedRows

_KEEP_ROWS_IN_PLACE = ("REBUILD", "OPTIMIZE", "ANALYZE", "CHECK")
# The verbs before PARTITION that bring in no row, and change no value.
KEEP_VALUES = ("ADD", "REORGANIZE", "COALESCE", "DROP", "TRUNCATE", *_KEEP_ROWS_IN_PLACE)


class PartitionDiff:
    """The combined effect of a series of ALTER statements on the rows that a table had before them."""

    def __init__(self) -> None:
        self._removes_rows = False
        # Lower-cased. None once the removed rows are not just those that some partitions had at the start.
        self._emptied: set[str] | None = set()
        # The partitions whose rows have been redistributed. None for all.
        self._redistributed: set[str] | None = set()

    @property
    def removed_rows(self) -> RemovedRows | None:
        return RemovedRows(frozenset(self._emptied or ())) if self._removes_rows else None

    def apply(self, clauses: Sequence[Sequence[Token]]) -> None:
        for at, clause in enumerate(clauses):
            words = [token.word for token in clause]
            if words[1:2] == ["PARTITION"]:
                # The commas that follow separate names, not clauses.
                self._apply(words[0], [*clause[2:], *(token for rest in clauses[at + 1 :] for token in rest)])
                return
            if {"PARTITION", "PARTITIONING"} & {*words}:
                self._redistributed = None

    def _apply(self, verb: str, tokens: Sequence[Token]) -> None:
        words, names = {token.word for token in tokens}, {token.value.lower() for token in tokens}
        if verb in ("DROP", "TRUNCATE"):
            self._removes_rows = True
            is_unknown = "ALL" in words or self._redistributed is None or names & self._redistributed
            if self._emptied is None or is_unknown:
                self._emptied = None
            else:
                self._emptied |= names
        elif verb == "REORGANIZE" and "IN" in words:
            # It drops the rows of any value that the new lists leave out.
            self._removes_rows, self._emptied = True, None
        elif verb == "REORGANIZE" and "VALUES" in words and self._redistributed is not None:
            self._redistributed |= names
        elif verb not in _KEEP_ROWS_IN_PLACE and not (verb == "ADD" and "VALUES" in words):
            self._redistributed = None
