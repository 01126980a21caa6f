"""Make a target table follow a change of the source's definition.

The change is the difference between the definition last followed and the new one, applied where the table does
not have it yet. So it can be repeated after a crash, and by each stream of a merge, and it leaves alone what
the user has added.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from shardferry.connectors.mysql import catalog
from shardferry.connectors.mysql.connection import DUPLICATE_KEY, UNKNOWN_VARIABLE, Connection, ignoring
from shardferry.connectors.mysql.definition import Definition, Part, parse_definition
from shardferry.connectors.mysql.fence.stream_guard import require_stream_may_write
from shardferry.connectors.mysql.lexer import quote, tokens_of
from shardferry.connectors.mysql.own_tables import OUR_DDL
from shardferry.connectors.mysql.target.partitions import Scheme, parse_scheme, partition_clauses, places_alike
from shardferry.connectors.mysql.target.records import Record, read_records, write_record
from shardferry.connectors.mysql.target.restores import altering
from shardferry.connectors.mysql.target.shape import Shape, expression_digest, options_clause, without_storage
from shardferry.connectors.target import Destination
from shardferry.errors import ServerError, TransientError
from shardferry.model.schema import OWN_PREFIX, Alteration, Table

# An ALTER takes as long as it takes. The lease notices a server that has gone.
DDL_SECONDS = 30 * 86400
STAND_IN_KEY = f"{OWN_PREFIX}key"
PARTITIONING = "partitioning"
RESTRICT_KEYS = "restrict_fk_on_non_standard_key"


def allow_keys_to_non_unique_indexes(connection: Connection) -> None:
    """By default MySQL 8.4 neither adds such a foreign key, nor alters or renames its parent. It takes no privilege."""
    with ignoring(UNKNOWN_VARIABLE):
        connection.execute(f"SET {RESTRICT_KEYS} = 0")


def alter(connection: Connection, table: str, clauses: str) -> None:
    require_stream_may_write(connection, table)
    with altering(connection, table), connection.waiting_up_to(DDL_SECONDS):
        connection.execute(f"{OUR_DDL}ALTER TABLE {quote(table)} {clauses}")


def current_definition(connection: Connection, table: str) -> Definition:
    shown = catalog.show_create(connection, connection.database, table)
    if shown is None:
        raise ServerError(f"table {table} is gone from {connection.endpoint}")
    return parse_definition(shown[0])


def follow_schema(
    connection: Connection, destination: Destination, shape: Shape, record: Record, alteration: Alteration
) -> bool:
    """Returns whether the columns that the alteration brought in got the values that it gave them on the source."""
    name = destination.table.name
    definition = current_definition(connection, name)
    have = {part.label: part for part in definition.parts}
    renames = {
        old: new
        for old, new in alteration.renamed.items()
        if _label(old) in have and _label(new) not in have and _label(new) in shape.parts
    }
    followed = _renamed(record.parts, renames)
    have = {
        _label(renames.get(part.name, part.name)) if part.kind == "column" else label: part
        for label, part in have.items()
    }
    changed = {label for label, part in shape.parts.items() if followed.get(label) != part.text}
    dropped = {label for label in followed if label not in shape.parts and label in have}
    # A column that the user has taken away from our table comes back with the next copy.
    changed |= {part.label for part in shape.columns if part.label not in have and not record.user_made}

    origins = record.origins | {_label(new): f"renamed from {old}" for old, new in renames.items()}
    blank = [part for part in shape.columns if part.label in changed and part.label not in have]
    origins |= {part.label: part.text for part in blank}
    # Record the affected parts as unknown until the ALTER has finished, in case of a crash.
    unsure = {**record.parts, **dict.fromkeys([*changed, *map(_label, renames.values())], "")}
    is_altered = bool(changed or dropped or renames) or shape.options != record.options
    if is_altered:
        either = f"{record.options} {shape.options}" if shape.options not in record.options else record.options
        write_record(connection, name, replace(record, parts=unsure, options=either, origins=origins))
    foreign_keys = {} if record.user_made else shape.foreign_keys
    disturbs = bool(dropped or changed & have.keys())
    in_the_way = [key for key, old in record.foreign_keys.items() if disturbs or foreign_keys.get(key) != old]
    _drop_foreign_keys(connection, name, in_the_way)
    if disturbs:
        for child, other in read_records(connection, "may_owe").items():
            to_this_table = [key for key, (parent, _) in other.foreign_keys.items() if parent == name]
            _drop_foreign_keys(connection, child, to_this_table)

    deferred = {
        label: f"ADD {shape.parts[label].text}" if label in shape.parts else clause
        for label, clause in record.deferred.items()
        if label in shape.parts or label == PARTITIONING
    }
    if shape.partitioning != record.partitioning and not record.user_made:
        if definition.partitioning:
            # The old scheme may name a column that is about to go, or refuse rows that the source now takes.
            deferred |= _follow_partitioning(connection, destination, record.partitioning, shape.partitioning)
        else:
            deferred[PARTITIONING] = shape.partitioning
    plan = _Plan(destination.table, shape, record, have, changed, dropped)
    deferred |= plan.run(connection, may_lose_values=not alteration.keeps_values)
    parts = {label: part.text for label, part in shape.parts.items()}
    deferred = {label: clause for label, clause in deferred.items() if clause}
    done = replace(record, parts=parts, options=shape.options, partitioning=shape.partitioning)
    done = replace(done, deferred=deferred, foreign_keys=foreign_keys, origins=origins)
    if done != record or is_altered:
        write_record(connection, name, done)

    expected = {
        _label(new): f"renamed from {old}" for old, new in alteration.renamed.items() if _label(old) != _label(new)
    }
    expected |= {_label(added): parts.get(_label(added), "") for added in alteration.added}
    # A column can be missing here though the source never lost it: renamed and renamed back across a crash, say.
    is_complete = all(part.label in expected for part in blank)
    return is_complete and all(origins.get(label) == origin for label, origin in expected.items() if label in parts)


@dataclass(frozen=True)
class _Plan:
    """One ALTER TABLE, and the cruder ones to fall back on when stale rows stand in its way."""

    table: Table
    shape: Shape
    record: Record
    # The parts that the target's table has now, by label, and the labels of those to change and to drop.
    have: Mapping[str, Part]
    changed: set[str]
    dropped: set[str]

    def run(self, connection: Connection, *, may_lose_values: bool) -> dict[str, str]:
        """Alter the table. Returns the clauses that are deferred until the rows are in, by label."""
        loose_keys = blank_columns = False
        while True:
            clauses, deferred = self._clauses(loose_keys=loose_keys, blank_columns=blank_columns)
            try:
                if clauses:
                    alter(connection, self.table.name, ", ".join(clauses))
                return deferred
            except TransientError:
                raise
            except ServerError as error:
                # Both are safe only because a re-copy follows, which replaces every row.
                if may_lose_values and error.code == DUPLICATE_KEY and not loose_keys:
                    loose_keys = True
                elif may_lose_values and not blank_columns:
                    blank_columns = True
                else:
                    raise

    def _clauses(self, *, loose_keys: bool, blank_columns: bool) -> tuple[list[str], dict[str, str]]:
        shape, have = self.shape, self.have
        clauses = [_drop(have[label]) for label in sorted(self.dropped)]
        blanked = {
            part.label
            for part in shape.columns
            if part.label in self.changed & have.keys() and part.name not in self.table.key
            # A masked column's raw values go at once, also from the rows that no copy will write again.
            if blank_columns or expression_digest(part.text) != expression_digest(have[part.label].text)
        }
        clauses += self._column_clauses(blanked)
        deferred = {}
        for label, part in shape.parts.items():
            is_loose = loose_keys and part.kind in ("primary", "unique")
            is_rebuilt = label in self.changed and (label not in have or have[label].text != part.text)
            if part.kind == "column" or not (is_rebuilt or is_loose or blanked & {*map(_label, part.mentions)}):
                continue
            clauses += [_drop(have[label])] if label in have else []
            if label in shape.needed and not is_loose:
                clauses.append(f"ADD {part.text}")
            else:
                deferred[label] = f"ADD {part.text}"
        if loose_keys and self.table.key:
            needed = (part for label, part in shape.parts.items() if label in shape.needed)
            key = next(part for part in needed if part.mentions == self.table.key)
            clauses += [f"DROP INDEX {STAND_IN_KEY}"] if f"index:{STAND_IN_KEY}" in have else []
            clauses.append(f"ADD INDEX {STAND_IN_KEY} ({key.text[key.bracket(0)[0].start : key.bracket(0)[-1].end]})")
        if shape.options != self.record.options and not self.record.user_made:
            clauses.append(options_clause(self.record.options, shape.options))
        return clauses, deferred

    def _column_clauses(self, blanked: set[str]) -> list[str]:
        clauses = [_drop(self.have[label]) for label in sorted(blanked)]
        order = [label for label in self.have if label in self.shape.parts and label not in blanked]
        columns, is_ours = self.shape.columns, not self.record.user_made
        for index, part in enumerate(columns):
            place = (f" AFTER {quote(columns[index - 1].name)}" if index else " FIRST") if is_ours else ""
            if part.label not in order:
                clauses += [f"ADD COLUMN {part.text}{place}"] if is_ours or part.label in self.changed else []
                order.insert(index, part.label)
                continue
            old_name = quote(self.have[part.label].name)
            if is_ours and order[index] != part.label:
                clauses.append(f"CHANGE COLUMN {old_name} {part.text}{place}")
                order.insert(index, order.pop(order.index(part.label)))
            elif part.label in self.changed:
                clauses.append(f"CHANGE COLUMN {old_name} {part.text}")
            elif self.have[part.label].name.lower() != part.name.lower():
                clauses.append(f"RENAME COLUMN {old_name} TO {quote(part.name)}")
        return clauses


def _label(column: str) -> str:
    return f"column:{column.lower()}"


def _drop(part: Part) -> str:
    kind = {"column": "COLUMN", "check": "CONSTRAINT"}.get(part.kind, "INDEX")
    return "DROP PRIMARY KEY" if part.kind == "primary" else f"DROP {kind} {quote(part.name)}"


def _renamed(parts: Mapping[str, str], renames: Mapping[str, str]) -> dict[str, str]:
    """The parts as the server spells them after renaming columns, so that a rename rebuilds no index."""
    labels = {_label(old): _label(new) for old, new in renames.items()}
    result = {}
    for label, text in parts.items():
        names = [token for token in tokens_of(text) if token.kind == "name"] if renames else []
        for token in reversed(names[:1] if label.startswith("column:") else names[label.startswith("index:") :]):
            text = text[: token.start] + quote(renames.get(token.value, token.value)) + text[token.end :]
        if label not in labels.values():
            result[labels.get(label, label)] = text
    return result


def _drop_foreign_keys(connection: Connection, table: str, names: list[str]) -> None:
    """Drop foreign keys that would forbid a change. They are added again after the deferred indexes."""
    shown = catalog.show_create(connection, connection.database, table) if names else None
    keys = parse_definition(shown[0]).of_kind("foreign") if shown else []
    if present := [part.name for part in keys if part.name.lower() in map(str.lower, names)]:
        alter(connection, table, ", ".join(f"DROP FOREIGN KEY {quote(name)}" for name in present))


def empty_partitions(connection: Connection, destination: Destination, names: Collection[str]) -> bool:
    """As in the protocol `Partitioning`."""
    table = destination.table
    have = _current_scheme(connection, table.name)
    source = parse_scheme(without_storage(parse_definition(table.definition).partitioning))
    if not names or destination.is_merge or have != source or not have.names.issuperset(names):
        return False
    target = catalog.describe(connection, connection.database, table.name)
    if target is None or not places_alike(source, table, target):
        return False
    alter(connection, table.name, f"TRUNCATE PARTITION {', '.join(map(quote, sorted(names)))}")
    return True


def _current_scheme(connection: Connection, table: str) -> Scheme:
    return parse_scheme(without_storage(current_definition(connection, table).partitioning))


def _follow_partitioning(connection: Connection, destination: Destination, old: str, new: str) -> dict[str, str]:
    """Change only the partitions that differ. Failing that, the table is partitioned anew once it is current."""
    name = destination.table.name

    def may_drop(partitions: Sequence[str]) -> bool:
        # In a merge, another stream could write a row there at any moment.
        sql = f"SELECT 1 FROM {quote(name)} PARTITION ({', '.join(map(quote, partitions))}) LIMIT 1"
        return not destination.is_merge and not connection.query(sql)

    have, followed = _current_scheme(connection, name), parse_scheme(old)
    if have.names == followed.names:
        have = followed  # In the source's spelling, which differs between MySQL and MariaDB.
    if (clauses := partition_clauses(have, parse_scheme(new), may_drop)) is None:
        alter(connection, name, "REMOVE PARTITIONING")
        return {PARTITIONING: new}
    for clause in clauses:
        alter(connection, name, clause)
    return {}
