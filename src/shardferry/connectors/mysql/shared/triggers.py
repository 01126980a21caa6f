"""The triggers that fence only some rows of a table.

A write to a resident row never reads the fence's row, and so never waits for a cutover. NEW is tested after the write,
since an AUTO_INCREMENT value is still 0 before it. A child's ancestors are read under a shared lock: an old snapshot
could miss them, and none may join the moving rows until the child's write has committed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from shardferry.connectors.mysql.fence import flag
from shardferry.connectors.mysql.lexer import quote
from shardferry.connectors.mysql.shared.conditions import ancestor_test, ancestors_of, value_test
from shardferry.connectors.mysql.shared.entries import Entry
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import OWN_PREFIX

LEFT_PREFIX = f"{OWN_PREFIX}left_"
# Each event, when its trigger fires, and the versions of the row that it tests.
_EVENTS = {"INSERT": ("AFTER", ["NEW"]), "UPDATE": ("AFTER", ["OLD", "NEW"]), "DELETE": ("BEFORE", ["OLD"])}
# The variables have our prefix, since in a trigger a variable hides a column of its name.
_STATE, _MOVES, _ORPHAN = (f"{OWN_PREFIX}{name}" for name in ("state", "moves", "orphan"))
_IS_APPLICATION = "@shardferry_stream IS NULL"
_DECLARE = f"DECLARE {_STATE}, {_MOVES}, {_ORPHAN} INT DEFAULT 0; {flag.DECLARE}"


def fence_triggers(stream: str, rows: Mapping[str, MovingRows | None]) -> dict[tuple[str, str], str]:
    """The CREATE TRIGGER statements of a move's fence, by trigger name and table."""
    wanted = {}
    for table, moving in rows.items():
        for event, (timing, versions) in _EVENTS.items() if moving else ():
            assert moving is not None
            tests = "".join(_classify(moving, row, versions) for row in versions)
            # An orphan's parent may yet be written as a moving row, so a switch must wait for its transaction too.
            body = f"IF {_MOVES} THEN {flag.refusing(stream)}"
            body += f" ELSEIF {_ORPHAN} AND {_IS_APPLICATION} THEN {flag.reading(stream)} END IF;"
            name = flag.trigger_name(stream, table, event)
            wanted[name, table] = _create(name, timing, event, table, tests + body)
    return wanted


def _classify(moving: MovingRows, row: str, versions: list[str]) -> str:
    moves = f"{_STATE} <=> 1 OR ({_IS_APPLICATION} AND {_is_new_orphan(moving, row, versions)})"
    orphan = _is_orphan(moving, row)
    return f"{_test(moving, row)} SET {_MOVES} = {_MOVES} OR {moves}, {_ORPHAN} = {_ORPHAN} OR {orphan};\n"


def left_triggers(entries: Iterable[Entry]) -> dict[tuple[str, str], str]:
    """The same for the rows that completed moves took away. Of the entries that hold a row, the latest decides.

    Streams pass: `complete` deletes these rows, and a move that brings them back has a fence of its own.
    """
    by_table, wanted = defaultdict(list), {}
    for entry in entries:
        by_table[entry.table].append(entry)
    for table, found in by_table.items():
        for event, (timing, versions) in _EVENTS.items() if any(each.kind == "left" for each in found) else ():
            tests = "".join(step for row in versions for step in _refuse_left(found, row, versions))
            body = f"IF {_IS_APPLICATION} THEN\n{tests}END IF;"
            name = f"{LEFT_PREFIX}{flag.digest(table + body)}_{event.lower()}"
            wanted[name, table] = _create(name, timing, event, table, body)
    return wanted


def _refuse_left(entries: list[Entry], row: str, versions: list[str]) -> Iterator[str]:
    for entry in entries:
        refusal = "NULL" if entry.refusal is None else f"_utf8mb4 X'{entry.refusal.encode().hex()}'"
        if entry.moving is None:
            yield f"SET {flag.REFUSAL} = {refusal};\n"
            continue
        orphan = f" OR {_is_new_orphan(entry.moving, row, versions)}" if entry.kind == "left" else ""
        yield f"{_test(entry.moving, row)} IF {_STATE} <=> 1{orphan} THEN SET {flag.REFUSAL} = {refusal}; END IF;\n"
    yield f"{flag.SIGNAL}\n"


def _test(moving: MovingRows, row: str) -> str:
    """A statement that sets the state to 1 for a moving row, NULL if an ancestor is missing, and otherwise 0."""
    if not moving.links:
        return f"SET {_STATE} = {value_test(moving, f'{row}.{quote(moving.column)}')} IS TRUE;"
    # The test is not in the WHERE clause, or READ COMMITTED would unlock a resident ancestor at once.
    test = f"MAX({ancestor_test(moving)} IS TRUE)"
    return f"SELECT {test} INTO {_STATE} {ancestors_of(moving.links, row)} LOCK IN SHARE MODE;"


def _is_orphan(moving: MovingRows, row: str) -> str:
    """After `_test`. A row with a NULL in place of its parent is none."""
    if not moving.links:
        return "FALSE"
    refers = (f"{row}.{quote(name)} IS NOT NULL" for name in moving.links[0].columns)
    return f"({' AND '.join([f'{_STATE} IS NULL', *refers])})"


def _is_new_orphan(moving: MovingRows, row: str, versions: list[str]) -> str:
    """Whether the write names a parent that is not here, and so may be a moving row on the other side."""
    if row != "NEW" or not moving.links:
        return "FALSE"
    same = " AND ".join(f"NEW.{quote(name)} <=> OLD.{quote(name)}" for name in moving.own_columns)
    return f"({_is_orphan(moving, row)} AND NOT ({same}))" if "OLD" in versions else _is_orphan(moving, row)


def _create(name: str, timing: str, event: str, table: str, body: str) -> str:
    return f"CREATE TRIGGER {name} {timing} {event} ON {quote(table)} FOR EACH ROW BEGIN\n{_DECLARE}\n{body}\nEND"
