"""Explain sampled rows that lie on other source shards than their rule says. It asks no server.

There are three explanations, and the first that fits is given: the databases are listed in another order, a rule is
wrong, or single rows have strayed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.formatting import shard_text
from shardferry.model.findings import Finding, Level, place_of
from shardferry.model.schema import show_row
from shardferry.model.workflow import Keyspace
from shardferry.planning.routing import Route
from shardferry.sharding import Bucketed, Sharded
from shardferry.sharding.rules import KEEP_ZEROS
from shardferry.state.blocks import EVERY_TABLE

# A database fits a shard's place if this share of its rows does. The rest may be strays, or one table's wrong rule.
_FITTING_SHARE = 0.8
# A wrong function, column or count misplaces about half of the rows even between two shards.
_WRONG_SHARE = 0.25
# Fewer misplaced rows than these show no pattern.
_ROWS_FOR_AN_ORDER, _ROWS_FOR_A_RULE = 2, 5
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Contradiction:
    """Something that the source's rows show to be wrong in the config."""

    finding: Finding
    # The tables that it is about.
    tables: tuple[str, ...]
    # Those that must not be copied, or EVERY_TABLE. Stray rows block none, since the copy reports them at no cost.
    blocks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Placed:
    """Where the source's rule puts the rows that were sampled of one table on one shard."""

    route: Route
    rule: Sharded
    # By shard, how many it gives to that shard. None counts those that it cannot map.
    counts: Counter[str | None]
    # The first row that belongs elsewhere, as in `id=7`, and its shard.
    stray: tuple[str, str | None] | None

    @classmethod
    def of(cls, route: Route, rule: Sharded, keyspace: Keyspace, rows: pa.Table) -> Self:
        columns = rule.columns_to_read(route.table)
        ids, shards = rule.ids_of(columns, rows), pa.nulls(rows.num_rows, pa.string())
        for shard in keyspace.shards:
            shards = pc.if_else(shard.possible_ids.mask(ids), shard.name, shards)
        names, fields = shards.to_pylist(), [*route.table.key, *(column.field for column in columns)]
        strays = ((show_row(rows, fields, at), name) for at, name in enumerate(names) if name != route.source)
        return cls(route, rule, Counter(names), next(strays, None))

    @property
    def misplaced(self) -> int:
        return self.counts.total() - self.counts[self.route.source]


def explain(keyspace: Keyspace, samples: Sequence[Placed]) -> Iterator[Contradiction]:
    """`samples` has those that fit too."""
    if order := _fitting_order(keyspace, samples):
        yield _in_another_order(keyspace, order, samples)
        return
    by_table: dict[str, list[Placed]] = defaultdict(list)
    by_rule: dict[tuple[str, Level], list[Placed]] = defaultdict(list)
    for sample in samples:
        by_table[sample.route.name].append(sample)
    fitting = []
    for table in by_table.values():
        if _is_contradicted(table):
            by_rule[str(table[0].rule), _level(table)] += table
        else:
            fitting += table
            yield from (_stray(sample) for sample in table if sample.stray)
    # Tables that were not sampled are presumed to be like those that were.
    is_general = sum(sample.counts.total() for sample in fitting) < _ROWS_FOR_A_RULE
    yield from (_wrong_rule(keyspace, group, is_general=is_general) for group in by_rule.values())


def _fitting_order(keyspace: Keyspace, samples: Sequence[Placed]) -> dict[str, str]:
    """For each shard that seems to have another's database, the shard under which its own is listed."""
    counts: dict[str, Counter[str | None]] = defaultdict(Counter)
    for sample in samples:
        if sample.counts:
            counts[sample.route.source] += sample.counts
    listed_as: dict[str, str] = {}
    for name, found in counts.items():
        [(place, rows)] = found.most_common(1)
        if place is None or place in listed_as or rows < _FITTING_SHARE * found.total():
            return {}
        listed_as[place] = name
    if sum(counts[name][place] for place, name in listed_as.items() if place != name) < _ROWS_FOR_AN_ORDER:
        return {}
    # A database without rows keeps its place if that is free, and otherwise takes one that is.
    displaced = [name for name in listed_as if name not in counts]
    listed_as |= zip([name for name in counts if name not in listed_as], displaced, strict=True)
    return {s.name: listed_as[s.name] for s in keyspace.shards if listed_as.get(s.name, s.name) != s.name}


def _in_another_order(keyspace: Keyspace, order: Mapping[str, str], samples: Sequence[Placed]) -> Contradiction:
    places = ", ".join(f"{place} is the one now listed as {name}" for place, name in order.items())
    urls = ", ".join(f"{place}: {keyspace.shard(name).writer}" for place, name in order.items())
    cause = f"the databases of keyspace {keyspace.name} seem to be listed in another order: by their rows, {places}"
    remedy = f"Give the shards these databases: {urls}" + (". Or correct their `owns`." if keyspace.has_buckets else "")
    finding = Finding(_level(samples), cause, remedy)
    return Contradiction(finding, _tables(samples), (EVERY_TABLE,) if finding.level == "error" else ())


def _is_contradicted(table: Sequence[Placed]) -> bool:
    worst = [sample for sample in table if sample.misplaced >= _WRONG_SHARE * sample.counts.total()]
    return sum(sample.misplaced - sample.counts[None] for sample in worst) >= _ROWS_FOR_A_RULE


def _wrong_rule(keyspace: Keyspace, samples: Sequence[Placed], *, is_general: bool) -> Contradiction:
    tables, worst = _tables(samples), max(samples, key=lambda sample: sample.misplaced)
    assert worst.stray is not None
    (row, place), rule, level = worst.stray, worst.rule, _level(samples)
    named = ", ".join(tables[:_NAMES_SHOWN]) + (" and others" if len(tables) > _NAMES_SHOWN else "")
    misplaced, rows = sum(s.misplaced for s in samples), sum(s.counts.total() for s in samples)
    cause = (
        f"the rule {rule} of keyspace {keyspace.name} seems wrong: {misplaced:,} of {rows:,} sampled rows of {named}"
        f" lie on other shards than it says, and fit no other order of the databases. The row of {worst.route.name}"
        f" with {row} is on {worst.route.source}, and the rule gives it {place or 'no shard'}"
    )
    parts = "function, column and count, and the shards' `owns`" if keyspace.has_buckets else "vindex and column"
    remedy = f"Compare the rule's {parts} with the application's."
    if rule.zerofill and not isinstance(rule.vindex, Bucketed):
        remedy += f" Its params need {KEEP_ZEROS} if, and only if, the rows were placed by their padded text."
    blocks = () if level == "warning" else (EVERY_TABLE,) if is_general else tables
    table = tables[0] if len(tables) == 1 and EVERY_TABLE not in blocks else None
    return Contradiction(Finding(level, cause, remedy, table=table), tables, blocks)


def _stray(sample: Placed) -> Contradiction:
    assert sample.stray is not None
    (row, place), route = sample.stray, sample.route
    # In the copy's words, so that `check` reports it once where the copy has met it too.
    cause = f"the row with {row} does not belong on {shard_text(route.source, 'source')} by {sample.rule}"
    move = f"shard {place}. Move it there" if place else "no shard. Correct it"
    remedy = f"The rule gives the row {move}, or correct the source's `sharding`."
    finding = Finding(_level([sample]), cause, remedy, shard=place_of("source", route.source), table=route.name)
    return Contradiction(finding, (route.name,))


def _level(samples: Sequence[Placed]) -> Level:
    return "error" if any(sample.route.relies_on_source_rule for sample in samples if sample.stray) else "warning"


def _tables(samples: Sequence[Placed]) -> tuple[str, ...]:
    return tuple(sorted({sample.route.name for sample in samples}))
