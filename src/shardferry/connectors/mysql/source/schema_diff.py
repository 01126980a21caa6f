"""Follow a table's columns through ALTER statements: where each one is, and whether its values were left alone.

Whatever is not understood counts as a change of values. That costs a re-copy, and never a wrong row.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from shardferry.connectors.mysql.binlog.statements import UNREADABLE, Statement
from shardferry.connectors.mysql.definition import Part, parse_definition
from shardferry.connectors.mysql.generated_keys import GENERATED_KEY
from shardferry.connectors.mysql.lexer import Token, closing, outer_words, split_commas
from shardferry.connectors.mysql.source.partition_diff import KEEP_VALUES, PartitionDiff
from shardferry.connectors.mysql.values import widens
from shardferry.model.schema import Alteration, Column, Table

_NOT_COLUMNS = ("INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "CONSTRAINT", "FOREIGN", "CHECK", "PRIMARY")
_OPTIONS = (
    *("ALGORITHM", "LOCK", "COMMENT", "ENGINE", "AUTO_INCREMENT", "ROW_FORMAT", "KEY_BLOCK_SIZE", "FORCE"),
    *("DEFAULT", "CHARACTER", "CHARSET", "COLLATE", "ENABLE", "DISABLE", "COMPRESSION", "ENCRYPTION", "TABLESPACE"),
    *("STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES", "WITH", "WITHOUT", "PARTITION", "REMOVE"),
    *("AVG_ROW_LENGTH", "MAX_ROWS", "MIN_ROWS", "PACK_KEYS", "CHECKSUM", "AUTOEXTEND_SIZE", "ORDER"),
)


@dataclass(eq=False)
class _Slot:
    """One column of the table, as the statements so far have left it."""

    name: str
    # Its name in the old schema; None for a new column.
    origin: str | None
    # The type that each MODIFY or CHANGE gave it.
    restatements: tuple[str, ...] = ()
    new_default: bool = False
    # The definition that ADD gave a new column.
    added_as: Sequence[Token] = ()


class SchemaDiff:
    """The combined effect of a series of DDL statements on one table's columns."""

    def __init__(self, names: Sequence[str]) -> None:
        self._slots = [_Slot(name, name) for name in names]
        self.order_is_known = True
        self._keeps_values = True
        self._partitions = PartitionDiff()
        # The same words give another type once the table's default character set has changed.
        self._charset_changes = 0

    @property
    def names(self) -> list[str]:
        return [slot.name for slot in self._slots]

    def locate(self, origins: Sequence[str]) -> list[int] | None:
        """Where the columns that once had these names are now."""
        found = {slot.origin: index for index, slot in enumerate(self._slots)}
        return [found[name] for name in origins] if self.order_is_known and found.keys() >= {*origins} else None

    def ends_as(self, names: Sequence[str]) -> bool:
        return self.order_is_known and [name.lower() for name in self.names] == [name.lower() for name in names]

    def keeps(self, old: Sequence[Column], new: Sequence[Column]) -> bool:
        """Whether the statements so far have kept every row, and its values in these columns."""
        restated = {slot.origin: {*slot.restatements} for slot in self._slots}
        keeps_rows = self._keeps_values and self._partitions.removed_rows is None
        return keeps_rows and all(
            widens(was, now) and was.collation == now.collation and len(restated.get(was.name, ())) <= 1 - now.generated
            for was, now in zip(old, new)
        )

    def apply(self, statement: Statement) -> None:
        if statement.kind != "alter":
            self._keeps_values = False
            self.order_is_known &= statement.text.upper().split()[:1] == ["TRUNCATE"]
            return
        if not statement.is_readable:
            # Its clauses are still followed, so that an excluded column is not lost sight of when it is renamed.
            self.order_is_known = self._keeps_values = False
        self._partitions.apply(statement.clauses)
        # Clauses name columns as they were before the statement. FIRST and AFTER name them as they become.
        before = {slot.name.lower(): slot for slot in self._slots}
        placed: list[tuple[_Slot, Sequence[Token]]] = []
        for clause in statement.clauses:
            with self._untraced_on_error():
                if not self._apply_clause(clause, before, placed):
                    break
        for slot, definition in placed:
            with self._untraced_on_error():
                self._place(slot, definition)
        # The server puts a generated key back in first place, and leaves any other column of that name where it is.
        if GENERATED_KEY in self.names[1:] and next(iter(before), None) == GENERATED_KEY:
            self.order_is_known = self._keeps_values = False

    @contextmanager
    def _untraced_on_error(self) -> Iterator[None]:
        """A column or a form that we do not know costs a new copy. The other clauses are still followed."""
        try:
            yield
        except (LookupError, ValueError):
            self.order_is_known = self._keeps_values = False

    def _apply_clause(
        self, clause: Sequence[Token], before: dict[str, _Slot], placed: list[tuple[_Slot, Sequence[Token]]]
    ) -> bool:
        """Returns False where the commas that follow separate names, not clauses."""
        words = [token.word for token in clause]
        verb, noun = words[0], words[1:2]
        if noun == ["PARTITION"]:
            self._keeps_values &= verb in KEEP_VALUES
            return False
        if verb in _OPTIONS or (noun and noun[0] in _NOT_COLUMNS):
            self._keeps_values &= "BLACKHOLE" not in words
            self._charset_changes += bool({"CHARSET", "CHARACTER", "COLLATE"} & {*words})
            return verb != "ORDER"
        if verb in ("CONVERT", "DISCARD", "IMPORT"):
            self._keeps_values = False
            return True
        rest = clause[2 if noun == ["COLUMN"] else 1 :]
        if rest[0].word == "IF":
            adding = rest[1].word == "NOT"
            rest = rest[3 if adding else 2 :]
            if (rest[0].value.lower() in before) == adding:
                return True
        if verb == "ADD":
            lines = split_commas(rest[1 : closing(rest, 0)]) if rest[0].word == "(" else [list(rest)]
            slots = [
                _Slot(line[0].value, None, added_as=line[1:]) for line in lines if line[0].word not in _NOT_COLUMNS
            ]
            placed += [(slot, slot.added_as) for slot in slots]
            return True
        slot = before[rest[0].value.lower()]
        if verb == "DROP":
            self._slots.remove(slot)
        elif verb == "RENAME":
            slot.name = rest[2].value
        elif verb == "ALTER":
            slot.new_default |= "DEFAULT" in words
        else:
            named, *definition = rest[{"MODIFY": 0, "CHANGE": 1}[verb] :]
            slot.name, slot.new_default = named.value, True
            slot.restatements += (f"{self._charset_changes} {_type_of(definition)}",)
            placed.append((slot, definition))
        return True

    def _place(self, slot: _Slot, definition: Sequence[Token]) -> None:
        words = outer_words(definition)
        if slot in self._slots:
            if "AFTER" not in words and "FIRST" not in words:
                return
            self._slots.remove(slot)
        index = 0 if "FIRST" in words else len(self._slots)
        if "AFTER" in words:
            index = [name.lower() for name in self.names].index(definition[words.index("AFTER") + 1].value.lower()) + 1
        self._slots.insert(index, slot)

    def compare(self, old: Table, new: Table, statements: Sequence[Statement]) -> Alteration:
        """What the statements applied so far did to `old`, given that the table is now `new`."""
        texts = tuple(map(str, statements))
        old_names = {column.name.lower() for column in old.columns}
        # Where a name passes to another column, a target could not tell whether it had already followed.
        reused = any(s.name.lower() in old_names and s.name.lower() != (s.origin or "").lower() for s in self._slots)
        # A generated key that the old schema hides is no column of the copy.
        shown = [slot for slot in self._slots if slot.origin is None or slot.origin.lower() in old_names]
        moved = {slot.origin: slot.name for slot in shown if slot.origin and slot.origin != slot.name}
        if (
            reused
            or not self.order_is_known
            or [s.name.lower() for s in shown] != [c.name.lower() for c in new.columns]
        ):
            return Alteration(texts, moved=moved)
        slots = {column.name: slot for column, slot in zip(new.columns, shown)}
        renamed = {slot.origin: name for name, slot in slots.items() if slot.origin not in (None, name) and slot.origin}
        keeps_values = (
            self._keeps_values
            and tuple(renamed.get(name, name) for name in old.key) == new.key
            and all(_keeps_column(slot, name, old, new) for name, slot in slots.items())
        )
        added = tuple(name for name, slot in slots.items() if slot.origin is None)
        return Alteration(texts, keeps_values, renamed, added, moved, removed_rows=self._partitions.removed_rows)


def _type_of(definition: Sequence[Token]) -> str:
    words = outer_words(definition)
    stop = next((i for i, word in enumerate(words) if word in ("AFTER", "FIRST")), len(words))
    kept = [token for i, token in enumerate(definition[:stop]) if "COMMENT" not in words[max(i - 1, 0) : i + 1]]
    return " ".join(token.word or token.text for token in kept)


def _keeps_column(slot: _Slot, name: str, old: Table, new: Table) -> bool:
    line = parse_definition(new.definition).column(name)
    if slot.origin is None:
        return (
            not slot.new_default and "AUTO_INCREMENT" not in line.words and _has_constant_default(line, slot.added_as)
        )
    was, now = old.column(slot.origin), new.column(name)
    old_line = parse_definition(old.definition).column(slot.origin)
    # Types that could not be decoded may differ, although they read the same.
    types = {(text, at if UNREADABLE in text else 0) for at, text in enumerate(slot.restatements)}
    return (
        widens(was, now)
        and was.collation == now.collation
        # The binlog does not say whether a key is signed, so older events would be read as other keys.
        and (was.signed == now.signed or name not in new.key)
        # Of several types we see only the last, and an earlier one may have cut the values short.
        and len(types) <= 1
        and not (now.generated and slot.restatements)
        and ("AUTO_INCREMENT" in old_line.words or "AUTO_INCREMENT" not in line.words)
    )


def _has_constant_default(line: Part, as_written: Sequence[Token]) -> bool:
    if not line.default:
        return True
    # The definition shows a FLOAT to six digits, so the target would fill in another number.
    if line.words[1] == "FLOAT" and sum(len(re.findall(r"\d", token.text)) for token in as_written) > 6:
        return False
    spelled = "".join("''" if token.kind == "string" else token.word for token in line.default_clause)
    return bool(re.fullmatch(r"NULL|[BX]?''|0X\w+|-?\d+(\.\d*)?(E-?\d+)?", spelled))
