"""Carry a table's watches across the DDL since its position, so that old events can still be read."""

from collections.abc import Collection
from dataclasses import replace
from operator import attrgetter
from typing import Any

from shardferry.connectors.mysql.binlog.gtids import Gtid
from shardferry.connectors.mysql.binlog.reader import Listener
from shardferry.connectors.mysql.binlog.statements import Fold, Statement, includes
from shardferry.connectors.mysql.source.schema_diff import SchemaDiff
from shardferry.connectors.mysql.source.watches import Epoch, Watch, from_notes, to_notes
from shardferry.connectors.mysql.values import widens
from shardferry.model.schema import Alteration, Table

# Wider than any table, so that a row event from such an epoch is never decoded.
_UNKNOWN_WIDTH = 1 << 20


class LoggedDdl(Listener):
    """The DDL since a position, at which `applied` had been applied. The catch-up reads the other events itself."""

    def __init__(self, applied: Any, *, fold: Fold) -> None:
        self.applied, self._fold = applied, fold
        self._found: list[tuple[Gtid, Statement]] = []

    def statement(self, gtid: Gtid, statement: Statement) -> None:
        if statement.kind in ("alter", "replace") and gtid not in self.applied:
            self._found.append((gtid, statement))

    def on(self, schema: str, table: str) -> list[tuple[Gtid, Statement]]:
        return self.on_any([(schema, table)])

    def on_any(self, tables: Collection[tuple[str, str]]) -> list[tuple[Gtid, Statement]]:
        found = ((gtid, ddl, includes(ddl.tables, self._fold)) for gtid, ddl in self._found)
        return [(gtid, ddl) for gtid, ddl, is_named in found if any(is_named(*table) for table in tables)]


def carry_over(old: Table, new: Table, ddl: LoggedDdl) -> tuple[Table, Alteration]:
    """`new` with watches that reach back to the position; or as it is, if the alteration needs a new copy."""
    own, *cascades = from_notes(old.notes)
    fresh_own, *fresh_cascades = from_notes(new.notes)
    epochs, diff, statements = _extend(own, ddl)
    alteration = diff.compare(old, new, statements)
    # A watch without columns decodes no rows, so hidden columns cannot mislead it.
    is_known = _is_traced(epochs) and (not own.columns or diff.ends_as(fresh_own.names))
    if not is_known or not alteration.keeps_values:
        return new, replace(alteration, keeps_values=False)
    watches: list[Watch | None] = [_with_history(fresh_own, epochs)]
    earlier = [w for w in cascades if w.until is None or w.until not in ddl.applied]
    earlier = [_renamed(watch, alteration) for watch in earlier]
    for fresh in fresh_cascades:
        match = next((w for w in earlier if _same_cascade(w, fresh)), None)
        if match is None:
            # The parent's schema at the position is known only if it has not changed since.
            watches.append(None if ddl.on(fresh.schema, fresh.table) else fresh)
        else:
            earlier.remove(match)
            watches.append(_continued(match, fresh, ddl))
    watches += [_retire(watch, [fresh_own, *fresh_cascades], ddl) for watch in earlier]
    if None in watches:
        return new, replace(alteration, keeps_values=False)
    return replace(new, notes=to_notes([watch for watch in watches if watch])), alteration


def trace_keys(old: Table, new: Table, ddl: LoggedDdl) -> Table | None:
    """`new` with a watch on its own keys that reaches back to the position, whatever became of the other values.

    None if the old keys no longer name rows.
    """
    epochs, diff, statements = _extend(from_notes(old.notes)[0], ddl)
    renamed = diff.compare(old, new, statements).renamed
    if not old.key or tuple(renamed.get(name, name) for name in old.key) != new.key:
        return None
    if not all(widens(a, b) and a.signed == b.signed for a, b in zip(old.key_columns, new.key_columns)):
        return None
    return replace(new, notes=to_notes([_with_history(from_notes(new.notes)[0], epochs)]))


def trace_ancestors(old: Table, new: Table, traced: Table, ddl: LoggedDdl) -> Table | None:
    """What `trace_keys` gave, with watches on the ancestors that reach back as far. None if the table has none."""
    fresh = [watch for watch in from_notes(new.notes) if watch.descent]
    pairs = ((was, now) for was in from_notes(old.notes) for now in fresh if _same_cascade(was, now))
    ancestors = [_with_history(now, _extend(was, ddl)[0]) for was, now in pairs]
    return replace(traced, notes=to_notes([*from_notes(traced.notes), *ancestors])) if ancestors else None


def _renamed(watch: Watch, alteration: Alteration) -> Watch:
    if watch.descent:
        return watch
    return replace(watch, child_columns=tuple(alteration.renamed.get(name, name) for name in watch.child_columns))


def _continued(old: Watch, fresh: Watch, ddl: LoggedDdl) -> Watch | None:
    """`fresh` with the history of the watch that it replaces. None if only a new copy is safe."""
    epochs, diff, _ = _extend(old, ddl)
    is_known = _is_traced(epochs) and _ends_as(diff, old, fresh)
    # DDL that removes an ancestor's rows or changes their values moves its children, and logs none of them.
    if fresh.descent and not fresh.descent.is_cascade and not diff.keeps(old.columns, fresh.columns):
        return None
    if old.descent and old.descent.hides_orphans:
        # A foreign key that has been added since did not protect the changes that are yet to be read.
        fresh = replace(fresh, descent=old.descent)
    return _with_history(fresh, epochs) if is_known else None


def _extend(watch: Watch, ddl: LoggedDdl) -> tuple[list[Epoch], SchemaDiff, list[Statement]]:
    """The watch's epochs, less those behind the position and plus one for each new statement."""
    epochs = list(watch.epochs)
    while len(epochs) > 1 and epochs[1].since in ddl.applied:
        del epochs[0]
    diff, statements = SchemaDiff(watch.names), []
    for gtid, statement in ddl.on(watch.schema, watch.table):
        if all(epoch.since != gtid for epoch in epochs):
            statements.append(statement)
            diff.apply(statement)
            ordinals = diff.locate([column.name for column in watch.columns]) if watch.columns else []
            width = _UNKNOWN_WIDTH if ordinals is None else len(diff.names)
            epochs.append(Epoch(gtid, width, tuple(ordinals or ()), (None,) * len(watch.columns)))
    return epochs, diff, statements


def _is_traced(epochs: list[Epoch]) -> bool:
    return all(epoch.width != _UNKNOWN_WIDTH for epoch in epochs)


def _with_history(fresh: Watch, epochs: list[Epoch]) -> Watch:
    return replace(fresh, epochs=(*epochs[:-1], fresh.epochs[0]._replace(since=epochs[-1].since)))


def _same_cascade(old: Watch, new: Watch) -> bool:
    identity = attrgetter("schema", "table", "child_columns", "actions", "sets_null", "is_versioned")
    ways = {watch.descent and replace(watch.descent, hides_orphans=False) for watch in (old, new)}
    return identity(old) == identity(new) and len(old.columns) == len(new.columns) and len(ways) == 1


def _ends_as(diff: SchemaDiff, old: Watch, new: Watch) -> bool:
    if not new.columns:
        return True
    same_names = diff.ends_as(new.names)
    same_values = all((a.signed, a.charset) == (b.signed, b.charset) for a, b in zip(old.columns, new.columns))
    return same_names and same_values and diff.locate([c.name for c in old.columns]) == [*new.epochs[0].ordinals]


def _retire(watch: Watch, fresh: list[Watch], ddl: LoggedDdl) -> Watch | None:
    """Keep watching a dropped foreign key up to the DDL that dropped it. None if only a new copy is safe."""
    # The table that the key cascades into, and then any tables between it and ours.
    path = fresh[:1]
    if descent := watch.descent:
        ancestors = [each for each in fresh if each.descent and not each.descent.is_cascade]
        path = [*reversed(ancestors[: descent.level + 1]), *path]
    drops = ddl.on_any([(each.schema, each.table) for each in path])
    is_key = descent is None or descent.is_cascade
    has_columns = {*watch.child_columns} <= {*path[0].names}
    if not (is_key and has_columns) or ddl.on(watch.schema, watch.table) or not (watch.until or drops):
        return None
    return replace(watch, until=watch.until or drops[-1][0])
