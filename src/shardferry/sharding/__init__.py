"""Where a row lives: keyranges and buckets, the vindexes that give them, and the rules that tie them to tables."""

from shardferry.sharding.bucket_vindexes import BUCKET_PARAMS, Bucketed, build_bucket_vindex
from shardferry.sharding.buckets import Owner, Ownership
from shardferry.sharding.keyranges import KeyRange, check_coverage, even_ranges
from shardferry.sharding.parents import Child, NullShard
from shardferry.sharding.rules import Reference, Refusal, Rule, Sharded, Sharding
from shardferry.sharding.vindexes import VINDEX_PARAMS, Pinned, Vindex, build_vindex

__all__ = [
    "BUCKET_PARAMS",
    "VINDEX_PARAMS",
    "Bucketed",
    "Child",
    "KeyRange",
    "NullShard",
    "Owner",
    "Ownership",
    "Pinned",
    "Reference",
    "Refusal",
    "Rule",
    "Sharded",
    "Sharding",
    "Vindex",
    "build_bucket_vindex",
    "build_vindex",
    "check_coverage",
    "even_ranges",
]
