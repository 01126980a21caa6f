"""Whether a shard, or a lake, is fit to be a target."""

from collections.abc import Collection
from typing import cast

from shardferry.config import Shard, Workflow
from shardferry.drivers import load
from shardferry.findings import Examination


def examine_target(workflow: Workflow, shard: Shard, tables: Collection[str]) -> Examination:
    return cast(Examination, load(f"targets.{shard.kind}.checkup:examine_target")(workflow, shard, tables))
