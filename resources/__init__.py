"""The resources that hand a workflow to its assets. They give Dagster a path and a name, and never a password."""

from shardferry.resources.connections import ConfigResource, ConnectionsResource, ControlStoreResource
from shardferry.resources.lake import LakeIOManager

__all__ = ["ConfigResource", "ConnectionsResource", "ControlStoreResource", "LakeIOManager"]
