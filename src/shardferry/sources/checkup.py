"""Whether a shard is fit to be a source."""

from typing import cast

from shardferry.config import Shard, Workflow
from shardferry.drivers import load
from shardferry.errors import ShardferryError
from shardferry.findings import Examination, Finding
from shardferry.mysql.lexer import quote
from shardferry.sources import PARTS


def examine_source(workflow: Workflow, shard: Shard) -> Examination:
    try:
        return cast(Examination, load(f"sources.{PARTS[shard.kind].package}.checkup:examine_source")(workflow, shard))
    except ShardferryError as error:
        return Examination((Finding.of(error),), is_readable=False)


def key_remedy(shard: Shard, table: str) -> str:
    if shard.kind == "mysql":
        return f"Run: ALTER TABLE {quote(table)} ADD row_id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY INVISIBLE;"
    return "Add a primary key, or a unique key on NOT NULL columns."
