"""The resources that hand a workflow to its assets. They give Dagster a path and a name, and never a password."""

from shardferry.resources.lake import LakeIOManager
from shardferry.resources.workflow import ConfigResource, ConnectionsResource, ControlStoreResource

__all__ = ["ConfigResource", "ConnectionsResource", "ControlStoreResource", "LakeIOManager"]
