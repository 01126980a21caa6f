"""Decide from the fences alone which side is to take a group of shards' writes. It asks no server.

Each switch and reverse leaves its record on the shards that it changes, first on the side that takes the writes.
So a shard whose record is older than the others' has been restored from a backup, and its fence is out of date.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from shardferry.connectors.fence import FenceState


@dataclass(frozen=True)
class Resolution:
    """Which side of a group of shards is to take the writes, and what `recover` must do about the other."""

    is_switched: bool
    # Targets that are to be fenced, once the writes that they have taken are carried back.
    to_drain: tuple[str, ...] = ()
    # Shards whose record is out of date, or whose fence is gone.
    restored_sources: tuple[str, ...] = ()
    restored_targets: tuple[str, ...] = ()
    # Whether the side that is to be fenced may hold writes that the other lacks, and that cannot be carried over.
    has_diverged: bool = False


def resolve(sources: Mapping[str, FenceState], targets: Mapping[str, FenceState]) -> Resolution:
    """The arguments are the fences of shards that switch together. All of them belong to this move."""
    records = [state.record for state in (*sources.values(), *targets.values()) if state.record]
    newest = max(records, key=lambda record: record.age_order, default=None)

    def is_current(state: FenceState) -> bool:
        began_at = state.record.began_at if state.record else 0.0
        return state.is_closed is not None and (newest is None or began_at >= newest.began_at)

    was_switched = newest is not None and {*targets} <= {*newest.targets}
    open_targets = [name for name, state in targets.items() if state.is_closed is False]
    all_fenced = all(state.is_closed for state in sources.values())
    if not open_targets and not any(state.is_closed for state in sources.values()):
        return Resolution(is_switched=False)
    stale_sources = tuple(name for name, state in sources.items() if not is_current(state))
    stale_targets = tuple(name for name, state in targets.items() if not is_current(state))
    source_takes = any(state.is_closed is False and is_current(state) for state in sources.values())
    if {*stale_targets} - {*open_targets}:
        is_switched = False
    elif source_takes:
        is_switched = was_switched and bool({*open_targets} - {*stale_targets})
    else:
        is_switched = bool(open_targets) or (was_switched and all_fenced)
    if is_switched:
        return Resolution(True, restored_sources=stale_sources, has_diverged=not all_fenced)
    took_writes = [name for name in targets if name in open_targets or (was_switched and name not in stale_targets)]
    one_way = newest.one_way if newest else ()
    to_drain = tuple(name for name in took_writes if all_fenced and name not in one_way)
    has_diverged = len(to_drain) < len(took_writes) or (bool(stale_sources) and not stale_targets)
    return Resolution(False, to_drain, stale_sources, stale_targets, has_diverged)
