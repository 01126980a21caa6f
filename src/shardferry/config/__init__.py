"""Finds and reads `shardferry.yaml`, and holds what it says as frozen values."""

from shardferry.config.loading import find_config, load_config
from shardferry.config.suggestions import did_you_mean
from shardferry.config.values import (
    Config,
    DagsterSettings,
    Endpoint,
    Filter,
    Keyspace,
    Layout,
    Shard,
    SpanRule,
    Workflow,
)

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
