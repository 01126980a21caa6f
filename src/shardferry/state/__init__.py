"""The control store: what is known of the source's tables, what users chose, and how each stream is doing."""

from shardferry.state.store import (
    Choice,
    ControlStore,
    FilterKind,
    FilterOverride,
    StreamStatus,
    TableFacts,
    WorkflowState,
)

__all__ = ["Choice", "ControlStore", "FilterKind", "FilterOverride", "StreamStatus", "TableFacts", "WorkflowState"]
