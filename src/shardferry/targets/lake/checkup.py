"""Whether a lake is fit to be a target."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from deltalake.exceptions import DeltaError

from shardferry.config import Shard, Workflow
from shardferry.errors import ShardferryError
from shardferry.findings import Examination, Finding
from shardferry.targets.lake.delta import DeltaLog


def examine_target(workflow: Workflow, shard: Shard, tables: Collection[str]) -> Examination:
    lake = workflow.target.lake
    assert lake is not None
    is_local = "://" not in lake
    identities = frozenset([os.path.realpath(lake) if is_local else lake])
    if is_local:
        nearest = next(path for path in (Path(lake), *Path(lake).parents) if os.path.lexists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            cause = f"{nearest} is no folder that this user can write"
            return Examination((Finding("error", cause, "Correct `lake`, or the folder's permissions."),), identities)
    try:
        return Examination(tuple(_taken(lake, workflow.name, tables)), identities)
    except ShardferryError as error:
        return Examination((Finding.of(error),), identities)
    except (OSError, DeltaError) as error:
        remedy = "Correct `lake`" + ("." if is_local else ", or the AWS_* variables.")
        return Examination((Finding("error", f"{lake} cannot be read: {error}", remedy),), identities)


def _taken(lake: str, workflow: str, tables: Collection[str]) -> Iterator[Finding]:
    for name in sorted(tables):
        log = DeltaLog(lake, name)
        if log.open() and (owner := log.owner and log.owner.workflow) != workflow:
            whose = f"of workflow {owner}" if owner else "that shardferry did not make"
            remedy = "Move it away, or add it to tables.ignore."
            yield Finding("error", f"the lake already has a table {whose} by this name", remedy, table=name)
