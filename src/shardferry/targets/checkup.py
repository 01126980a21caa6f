"""Whether a shard, or a lake, is fit to be a target."""

from collections.abc import Collection, Sequence
from typing import cast

from shardferry.config import Shard, Workflow
from shardferry.drivers import load
from shardferry.findings import Examination, Finding
from shardferry.targets.base import Destination


def examine_target(workflow: Workflow, shard: Shard, tables: Collection[str]) -> Examination:
    return cast(Examination, load(f"targets.{shard.kind}.checkup:examine_target")(workflow, shard, tables))


def examine_ready_made(shard: Shard, destinations: Sequence[Destination]) -> list[Finding]:
    """Whether the tables that an examination named as `ready_made` can take their rows."""
    return cast(list[Finding], load(f"targets.{shard.kind}.checkup:examine_ready_made")(shard, destinations))
