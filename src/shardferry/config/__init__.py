"""Finds and reads `shardferry.yaml`, and holds what it says as frozen values."""

from shardferry.config.loading import find_config, load_config
from shardferry.model.workflow import Config, DagsterSettings, Endpoint, Filter, Keyspace, Shard, SpanRule, Workflow
from shardferry.model.workflow import ShardStarts as Layout
from shardferry.suggestions import did_you_mean

__all__ = [
    "Config",
    "DagsterSettings",
    "Endpoint",
    "Filter",
    "Keyspace",
    "Layout",
    "Shard",
    "SpanRule",
    "Workflow",
    "did_you_mean",
    "find_config",
    "load_config",
]
