"""Finds and reads `shardferry.yaml`, and holds what it says as frozen values."""

from shardferry.config.loading import find_config, load_config
from shardferry.model.workflow import Config, DagsterSettings, Endpoint, Keyspace, Workflow

__all__ = ["Config", "DagsterSettings", "Endpoint", "Keyspace", "Workflow", "find_config", "load_config"]
