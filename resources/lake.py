"""A workflow's lake tables, as DataFrames for downstream assets."""

from typing import Any

import dagster as dg
from pydantic import Field

from shardferry.config import Workflow
from shardferry.errors import ConfigError, ShardferryError
from shardferry.model.flow import Stream
from shardferry.resources.workflow import ConfigResource

# The metadata key that has a table's name in the lake, which its asset key may spell differently.
TABLE_LABEL = "shardferry/table"


class LakeIOManager(dg.ConfigurableIOManager):
    """Loads a table, or some partitions. An input's metadata may give `columns`, `where` and `include_deleted`."""

    workflow: str = Field(description="The workflow's name in the config.")
    config: ConfigResource

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        raise dg.Failure(f"only the workflow {self.workflow} writes its lake. Give this asset another IO manager.")

    def load_input(self, context: dg.InputContext) -> Any:
        # Imported when needed: a move between MySQL shards need not wait for Delta to load.
        from shardferry.lake import read_table

        try:
            config, asked = self.config.load(), context.definition_metadata or {}
            columns, where = asked.get("columns"), asked.get("where")
            if columns is not None and not (
                isinstance(columns, list | tuple) and columns and all(isinstance(name, str) for name in columns)
            ):
                raise ConfigError(f"`columns` is {columns!r}", remedy="Give a list of one or more column names.")
            if not isinstance(where, str | None):
                raise ConfigError(f"`where` is {where!r}", remedy="Give a SQL condition, as text.")
            if not isinstance(include_deleted := asked.get("include_deleted", False), bool):
                raise ConfigError(f"`include_deleted` is {include_deleted!r}", remedy="Give True or False.")
            return read_table(
                self.workflow,
                _table(context),
                config=config,
                columns=columns,
                where=where,
                shards=_shards(config.workflow(self.workflow), context),
                include_deleted=include_deleted,
                format="pandas",
            )
        except ShardferryError as error:
            raise dg.Failure(str(error)) from None


def _table(context: dg.InputContext) -> str:
    upstream = context.upstream_output
    if upstream is None or TABLE_LABEL not in (upstream.definition_metadata or {}):
        raise ConfigError(f"the input {context.name} is not a lake table", remedy="Give it another IO manager.")
    return str(upstream.definition_metadata[TABLE_LABEL])


def _shards(workflow: Workflow, context: dg.InputContext) -> list[str] | None:
    if not context.has_asset_partitions:
        return None
    sources = {Stream(s.name, t.name).key: s.name for s in workflow.source.shards for t in workflow.target.shards}
    keys = context.asset_partition_keys
    if unknown := [key for key in keys if key not in sources]:
        raise ConfigError(f"there is no partition {unknown[0]}", remedy=f"Use one of {', '.join(sources)}.")
    return [sources[key] for key in keys]
