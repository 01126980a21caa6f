"""SQL that tells whether a row is one of the moving rows. Queries and the fence's triggers share it."""

from collections.abc import Iterator, Sequence

from shardferry.connectors.mysql.ancestors import descending_from
from shardferry.connectors.mysql.lexer import quote
from shardferry.model.ancestry import ParentLink
from shardferry.model.moving_rows import MovingRows
from shardferry.model.schema import OWN_PREFIX

# Shorter ranges are written out, since the server searches an IN list, and tries ORs one by one.
_LONGEST_LISTED_RANGE = 16


def is_moving(moving: MovingRows, table: str) -> str:
    """A condition for a query on the table."""
    return f"{moving_state(moving, table)} IS TRUE" if moving.links else value_test(moving, quote(moving.column))


def by_index(moving: MovingRows) -> str:
    """As `is_moving`, in a form that lets the server begin at the tenants' index."""
    return descending_from(moving.links, value_test(moving, quote(moving.column)))


def moving_state(moving: MovingRows, table: str) -> str:
    """An expression that is 1 for a moving row, NULL for an orphan, and 0 for any other row."""
    if not moving.links:
        return f"({value_test(moving, quote(moving.column))} IS TRUE)"
    return f"(SELECT {ancestor_test(moving)} IS TRUE {ancestors_of(moving.links, quote(table))})"


def ancestors_of(links: Sequence[ParentLink], row: str) -> str:
    """The FROM and WHERE of a query for the ancestors of `row`, which is a table's name, NEW or OLD."""
    tables = " STRAIGHT_JOIN ".join(f"{quote(link.parent)} AS {alias(level)}" for level, link in enumerate(links))
    return f"FROM {tables} WHERE {' AND '.join(joins(links, row))}"


def joins(links: Sequence[ParentLink], row: str) -> Iterator[str]:
    for level, link in enumerate(links):
        child = alias(level - 1) if level else row
        for ours, its in zip(link.columns, link.parent_columns):
            yield f"{alias(level)}.{quote(its)} = {child}.{quote(ours)}"


def alias(level: int) -> str:
    """The name of an ancestor in a query, where the parent is at level 0."""
    return f"{OWN_PREFIX}up{level}"


def ancestor_test(moving: MovingRows) -> str:
    return value_test(moving, f"{alias(len(moving.links) - 1)}.{quote(moving.column)}")


def value_test(moving: MovingRows, value: str) -> str:
    """A bracketed condition on the sharding value. For a resident row it is false or NULL."""
    bucket = _bucket(moving, value)
    listed = [f"X'{text}'" if moving.is_binary else f"_utf8mb4 X'{text.encode().hex()}'" for text in moving.texts]
    terms = []
    for low, high in moving.ranges:
        if low is not None and high is not None and high - low < _LONGEST_LISTED_RANGE:
            listed += map(str, range(low, high + 1))
        else:
            ends = [f"{bucket} {sign} {end:d}" for sign, end in ((">=", low), ("<=", high)) if end is not None]
            terms.append(" AND ".join(ends) or f"{value} IS NOT NULL")
    if listed:
        terms.append(f"{bucket} IN ({','.join(listed)})")
    test = f"({' OR '.join(terms) or 'FALSE'})"
    if moving.is_inverted:
        test = f"({value} IS NOT NULL AND NOT {test})"
    return f"({test} OR {value} IS NULL)" if moving.has_nulls else test


def _bucket(moving: MovingRows, value: str) -> str:
    """As `sharding/bucket_kernels.py` computes it. No step can overflow, which would fail a resident row's write."""
    count = moving.count
    if moving.vindex == "identity":
        return value
    if moving.vindex == "crc32":
        return f"MOD(CRC32({value}), {count})"
    if moving.variant == "long":
        bits = f"((CAST({value} AS SIGNED) ^ (CAST({value} AS SIGNED) >> 32)) & 4294967295)"
        return f"MOD(LEAST({bits}, 4294967296 - {bits}), {count})"
    if moving.variant == "floor":
        return f"MOD(MOD({value}, {count}) + {count}, {count})"
    return f"ABS(MOD({value}, {count}))" if moving.variant else f"MOD({value}, {count})"
