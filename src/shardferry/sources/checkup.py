"""Whether a shard is fit to be a source."""

from typing import cast

from shardferry.config import Shard, Workflow
from shardferry.drivers import load
from shardferry.errors import ShardferryError
from shardferry.findings import Examination, Finding
from shardferry.sources import _PARTS


def examine_source(workflow: Workflow, shard: Shard) -> Examination:
    try:
        return cast(Examination, load(f"sources.{_PARTS[shard.kind].package}.checkup:examine_source")(workflow, shard))
    except ShardferryError as error:
        return Examination((Finding.of(error),), is_readable=False)
