"""Compare a target table's partitions with the source's, and work out the ALTERs that follow them without a rebuild."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

from shardferry.connectors.mysql.lexer import closing, outer_words, quote, split_commas, tokens_of
from shardferry.model.schema import Table


class Partition(NamedTuple):
    """One entry in a list of partitions."""

    # Lower-cased.
    name: str
    text: str


@dataclass(frozen=True)
class Scheme:
    """A table's PARTITION BY clause. `partitions` is empty if it gives only their number."""

    method: str
    partitions: tuple[Partition, ...]

    @property
    def names(self) -> set[str]:
        return {partition.name for partition in self.partitions}


def parse_scheme(text: str) -> Scheme:
    """`text` is as in `Shape.partitioning`."""
    tokens = tokens_of(text)
    opening = next(
        (at for at, word in enumerate(outer_words(tokens)) if word == "(" and tokens[at + 1].word == "PARTITION"), None
    )
    if opening is None:
        return Scheme(text, ())
    entries = split_commas(tokens[opening + 1 : closing(tokens, opening)])
    partitions = (Partition(entry[1].value.lower(), text[entry[0].start : entry[-1].end]) for entry in entries)
    return Scheme(text[: tokens[opening].start], tuple(partitions))


def places_alike(scheme: Scheme, source: Table, target: Table) -> bool:
    """Whether two tables with this scheme are sure to put each row in the same partition."""
    tokens = tokens_of(scheme.method)
    if "KEY" in (token.word for token in tokens[:4]):
        return False  # It hashes the stored bytes, which depend on the server and on a column's width.
    named, theirs = {token.value.lower() for token in tokens}, {c.name.lower(): c for c in target.columns}
    return all(
        not column.generated and column == theirs.get(column.name.lower())
        for column in source.columns
        if column.name.lower() in named
    )


def partition_clauses(have: Scheme, wanted: Scheme, may_drop: Callable[[Sequence[str]], bool]) -> list[str] | None:
    """A clause for each ALTER, or None if only a rebuild will do. It drops a partition only if `may_drop` agrees."""
    is_range = have.method.startswith("PARTITION BY RANGE")
    if have.method != wanted.method or not (is_range or have.method.startswith("PARTITION BY LIST")):
        return None
    clauses = []
    matcher = SequenceMatcher(None, have.partitions, wanted.partitions, autojunk=False)
    for change, start, end, new_start, new_end in matcher.get_opcodes():
        if change == "equal":
            continue
        old, new, following = (
            have.partitions[start:end],
            wanted.partitions[new_start:new_end],
            have.partitions[end:][:1],
        )
        if {partition.name for partition in new} & (have.names - {partition.name for partition in old}):
            return None
        if not old and not following:
            clauses.append(f"ADD PARTITION ({_texts(new)})")
        elif not new and may_drop([partition.name for partition in old]):
            clauses.append(f"DROP PARTITION {_names(old)}")
        elif is_range and following:
            # These ranges end where they did, so every row has a place. Only their own rows are copied.
            clauses.append(f"REORGANIZE PARTITION {_names(old + following)} INTO ({_texts(new + following)})")
        else:
            return None
    return clauses


def _names(partitions: Sequence[Partition]) -> str:
    return ", ".join(quote(partition.name) for partition in partitions)


def _texts(partitions: Sequence[Partition]) -> str:
    return ", ".join(partition.text for partition in partitions)
