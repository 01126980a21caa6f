"""Refuse a control store that ticks and runs do not share: by Dagster's settings, and by receipts left in the store."""

import uuid

import dagster as dg

from shardferry.assets.names import STORE_TAG, Names
from shardferry.errors import ConfigError
from shardferry.state import ControlStore
from shardferry.state.identity import has_made, new_receipt, remember, store_id

_SHARE_IT = (
    "every machine needs the same one: set `state: postgresql://...` in the config. See docs/guides/deployment.md."
)


def distributed_runner(instance: dg.DagsterInstance, executor: dg.ExecutorDefinition | None = None) -> str | None:
    """The name of a launcher or executor that may use several machines. Only Dagster's own are known not to."""
    # Read the launcher's settings, since building it may need a broker or a cluster that this process cannot reach.
    launcher = instance.get_ref().run_launcher_data if instance.is_persistent else None
    if launcher and launcher.module_name.partition(".")[0] != "dagster":
        return launcher.class_name
    if executor and (create := executor.executor_creation_fn) and create.__module__.partition(".")[0] != "dagster":
        return f"the executor {executor.name}"
    return None


def require_shared_store(url: str, runner: str, *, example: str = "postgresql://user:${PASSWORD}@host/db") -> None:
    """Each machine would make a SQLite file of its own, and know nothing of the others' filters, leases or cutovers."""
    if url.startswith("sqlite"):
        raise ConfigError(
            f"{runner} may run this on several machines, which cannot share a control store in SQLite",
            remedy=f"Keep it in PostgreSQL: set `state: {example}` in the config. See docs/guides/deployment.md.",
        )


def store_tags(store: ControlStore) -> dict[str, str]:
    """The tags by which a run that a tick launches can recognize that tick's control store."""
    return {STORE_TAG: new_receipt(store)}


def require_launchers_store(store: ControlStore, run: dg.DagsterRun, names: Names) -> None:
    if STORE_TAG in run.tags:
        receipt, launcher = run.tags[STORE_TAG], "the tick that launched it"
        advice = "the next tick works, and so does a new launch, but not a re-execution of this run"
    elif names.store_receipt:
        receipt, launcher = names.store_receipt, "the code location when it was loaded"
        advice = "reload the code location and launch again"
    else:
        return
    if not has_made(store, receipt):
        raise ConfigError(
            f"this run sees another control store than {launcher}, and has done nothing",
            remedy=f"If the store has been deleted, replaced or restored, {advice}. Otherwise {_SHARE_IT}",
            workflow=names.workflow,
        )


def require_lasting_store(store: ControlStore, names: Names, cursor: str | None) -> str:
    """Returns the sensor's next cursor: the store's id, with a random suffix if the last tick saw another store.

    One change means that the store was replaced. Two in a row mean that each tick gets a new store, which would
    otherwise look like a workflow that nobody has started.
    """
    current = store_id(store)
    last, _, has_just_changed = (cursor or current).partition(" ")
    if last == current:
        return current
    # A failed tick cannot move its cursor. So it leaves that in the store, and a tick that finds it there goes on.
    if cursor and has_just_changed and not remember(store, names.base, cursor):
        raise ConfigError(
            "the control store has changed at each of the last two ticks",
            remedy=f"If you have replaced it twice, the next tick works. Otherwise {_SHARE_IT}",
            workflow=names.workflow,
        )
    return f"{current} {uuid.uuid4().hex[:8]}"
