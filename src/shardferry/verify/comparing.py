"""Compare the rows that a stream should have with those that it has, column by column and byte for byte."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.verify import PACKED, WANTED, View, seen
from shardferry.model.schema import values_of
from shardferry.verify.verdicts import Kind

Key = tuple[bytes | None, ...]


@dataclass(frozen=True)
class Difference:
    """One row that is not on the target as it should be."""

    kind: Kind
    key: Key
    # Column name, the source's value and the target's.
    values: tuple[tuple[str, bytes | None, bytes | None], ...] = ()

    @property
    def symptoms(self) -> Sequence[Hashable]:
        """What will look the same at the next comparison, if the difference is real and not a row in flight."""
        return self.values or [self.kind]


@dataclass(frozen=True)
class Comparison:
    """The differences among some rows of one stream."""

    differences: list[Difference]
    # The source's rows that were compared.
    rows: int = 0
    # Those of them that an initial filter rightly kept from the target.
    left_out: int = 0
    # In a recheck, those that changed too often to compare whole.
    hot: int = 0


def key_fields(view: View) -> list[str]:
    """A row with no key is known by all its values."""
    return list(view.table.key) or [seen(column) for column in view.compared]


def compare(view: View, expected: pa.Table, found: pa.Table, strays: Callable[[pa.Table], pa.Array]) -> Comparison:
    """`strays` tells which of the target's rows belong on another shard.

    Rows are paired by the bytes of their keys, so a key in another case is one row missing and another extra.
    """
    fields = [PACKED] if PACKED in expected.column_names else [seen(column) for column in view.compared]
    if expected.select(fields).equals(found.select(fields)):
        return Comparison([], expected.num_rows)
    key, changed = key_fields(view), []
    if view.table.key:
        partner = pc.index_in(_identities(expected, key), _identities(found, key))
        paired = partner.drop_null()
        is_surplus = np.ones(found.num_rows, bool)
        is_surplus[paired.to_numpy()] = False
        absent, surplus = expected.filter(partner.is_null()), found.filter(pa.array(is_surplus))
        changed = _changed(view, expected.filter(partner.is_valid()), found.take(paired))
    else:
        absent, surplus = _without_equal_rows(view, expected, found)
    missing = absent.filter(pc.equal(absent[WANTED], b"1")) if WANTED in absent.column_names else absent
    differences = [Difference("missing", each) for each in values_of(missing, key)]
    for each, is_stray in zip(values_of(surplus, key), strays(surplus).to_pylist()):
        differences.append(Difference("misplaced" if is_stray else "extra", each))
    return Comparison(differences + changed, expected.num_rows, absent.num_rows - missing.num_rows)


def lacking(view: View, keys: pa.Table, present: pa.Table) -> list[Difference]:
    """Those of a target's keys that are not among the source's."""
    absent = keys.filter(pc.invert(has_key_in(view, keys, present)))
    return [Difference("extra", each) for each in values_of(absent, view.table.key)]


def has_key_in(view: View, rows: pa.Table, others: pa.Table) -> pa.Array:
    return pc.is_in(_identities(rows, view.table.key), _identities(others, view.table.key))


def _changed(view: View, ours: pa.Table, theirs: pa.Table) -> list[Difference]:
    if PACKED in ours.column_names:
        differing = ours.filter(pc.not_equal(ours[PACKED], theirs[PACKED]))
        return [Difference("changed", key) for key in values_of(differing, view.table.key)]
    found: dict[int, list[tuple[str, bytes | None, bytes | None]]] = {}
    for column in view.compared:
        field = seen(column)
        if not ours[field].equals(theirs[field]):
            at = np.flatnonzero(~_agree(ours[field], theirs[field]))
            for index, one, other in zip(at.tolist(), *(rows[field].take(at).to_pylist() for rows in (ours, theirs))):
                found.setdefault(index, []).append((column.name, one, other))
    order = sorted(found)
    keys = values_of(ours.take(pa.array(order, pa.int64())), view.table.key)
    return [Difference("changed", key, tuple(found[index])) for index, key in zip(order, keys)]


def _agree(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> "np.ndarray[tuple[int], np.dtype[np.bool_]]":
    same = pc.or_(pc.and_(ours.is_null(), theirs.is_null()), pc.equal(ours, theirs).fill_null(False))
    return same.to_numpy()  # type: ignore[no-any-return]


def _without_equal_rows(view: View, expected: pa.Table, found: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Pair off the rows of a table with no key."""
    ours, theirs = (_identities(rows, key_fields(view)) for rows in (expected, found))
    return expected.filter(_unmatched(ours, theirs)), found.filter(_unmatched(theirs, ours))


def _unmatched(ours: pa.Array, theirs: pa.Array) -> pa.Array:
    spare = Counter(theirs.to_pylist())
    unmatched = []
    for identity in ours.to_pylist():
        spare[identity] -= 1
        unmatched.append(spare[identity] < 0)
    return pa.array(unmatched, pa.bool_())


def _identities(rows: pa.Table, fields: Sequence[str]) -> pa.Array:
    """One value per row, equal only where all the fields are."""
    arrays = [rows[field].combine_chunks() for field in fields]
    if len(arrays) == 1:
        return arrays[0]
    parts = []
    for array in arrays:
        length = pc.binary_length(array).fill_null(-1).cast(pa.large_string()).cast(pa.large_binary())
        parts += [length, array.fill_null(b"")]
    return pc.binary_join_element_wise(*parts, pa.scalar(b":", pa.large_binary()))
