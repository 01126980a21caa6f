"""Where a row lives: keyranges, the vindexes that give keyspace ids, and the rules that tie them to tables."""

from shardferry.sharding.keyranges import KeyRange, check_coverage, even_ranges
from shardferry.sharding.rules import Reference, Refusal, Rule, Sharded, Sharding
from shardferry.sharding.vindexes import VINDEX_PARAMS, Pinned, Vindex, build_vindex

__all__ = [
    "VINDEX_PARAMS",
    "KeyRange",
    "Pinned",
    "Reference",
    "Refusal",
    "Rule",
    "Sharded",
    "Sharding",
    "Vindex",
    "build_vindex",
    "check_coverage",
    "even_ranges",
]
