"""Refuse a control store that ticks and runs do not share, by evidence and whatever launches them."""

import uuid

import dagster as dg

from shardferry.assets.names import STORE_TAG, Names
from shardferry.errors import ConfigError
from shardferry.state import ControlStore
from shardferry.state.stamps import has_made, leave_mark, new_stamp, store_id

_SHARE_IT = "every machine needs the same one: set `state: postgresql://...` in the config. See docs/deployment.md."


def store_tags(store: ControlStore) -> dict[str, str]:
    """For every run and backfill that a tick launches."""
    return {STORE_TAG: new_stamp(store)}


def require_launchers_store(store: ControlStore, run: dg.DagsterRun, names: Names) -> None:
    if STORE_TAG in run.tags:
        stamp, launcher = run.tags[STORE_TAG], "the tick that launched it"
        advice = "the next tick works, and so does a new launch, but not a re-execution of this run"
    elif names.store_stamp:
        stamp, launcher = names.store_stamp, "the code location when it was loaded"
        advice = "reload the code location and launch again"
    else:
        return
    if not has_made(store, stamp):
        raise ConfigError(
            f"this run sees another control store than {launcher}, and has done nothing",
            remedy=f"If the store has been deleted, replaced or restored, {advice}. Otherwise {_SHARE_IT}",
            workflow=names.workflow,
        )


def require_lasting_store(store: ControlStore, names: Names, cursor: str | None) -> str:
    """For a sensor's tick. Returns its next cursor: the store's id, and a random suffix if the last tick saw another.

    One change is a store that was replaced. Two in a row are a store that ticks do not keep, which would otherwise
    pass for a workflow that nobody has started.
    """
    current = store_id(store)
    last, _, has_just_changed = (cursor or current).partition(" ")
    if last == current:
        return current
    # A failed tick cannot move its cursor. So it marks the store, and a tick that finds the mark goes on.
    if cursor and has_just_changed and not leave_mark(store, names.base, cursor):
        raise ConfigError(
            "the control store has changed at each of the last two ticks",
            remedy=f"If you have replaced it twice, the next tick works. Otherwise {_SHARE_IT}",
            workflow=names.workflow,
        )
    return f"{current} {uuid.uuid4().hex[:8]}"
