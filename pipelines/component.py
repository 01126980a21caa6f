"""shardferry as a Dagster component, for projects that `dg` manages."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import dagster as dg
from pydantic import BaseModel, Field

from shardferry.assets.dagster_private import TranslationFn, TranslationFnResolver
from shardferry.assets.names import AssetKind
from shardferry.config import Workflow
from shardferry.errors import ConfigError
from shardferry.pipelines.build import definitions_for
from shardferry.suggestions import choose_from

_CONFIG_NAME = "shardferry.yaml"
_POOLS: dict[str, str | None] = {work: f"shardferry_{work}" for work in ("copy", "verify", "stream")}
_STARTER = """\
# Set the URLs, name your tables, and run `shardferry check` in this folder.
keyspaces:
  source:
    url: ${SOURCE_URL:-mysql://shardferry@127.0.0.1/source_database}
  analytics:
    lake: ./lake

workflows:
  to_lake:
    source: source
    target: analytics
    tables:
      # A table that is named exactly has an asset before any server has been asked. Patterns such as "*" work too.
      include: [orders]
"""


@dataclass(frozen=True, kw_only=True)
class ShardferryAsset:
    """One of a workflow's assets, as `get_asset_spec` and a `translation` get it."""

    # `tables` is the asset that stands for all tables, in a workflow that has many.
    kind: AssetKind
    # The default key's last part, as in `orders` or `reshard_stream`. Unlike a table's own name, it is safe in a key.
    name: str
    # The table's name on the target, or None for another kind.
    table: str | None
    workflow: str
    # The keyspaces' names.
    source: str
    target: str
    # The spec that it has by default.
    spec: dg.AssetSpec


def _template_variables(asset: ShardferryAsset) -> Mapping[str, Any]:
    return {name: getattr(asset, name) for name in ("kind", "name", "table", "workflow", "source", "target")}


class ScaffoldParams(BaseModel):
    """The options of `dg scaffold defs`."""

    config: str | None = Field(None, description="An existing shardferry.yaml. By default a new one is written.")


class ShardferryScaffolder(dg.Scaffolder[ScaffoldParams]):
    """Writes a `defs.yaml`, and beside it a config to fill in, unless it is given one."""

    @classmethod
    def get_scaffold_params(cls) -> type[ScaffoldParams]:
        return ScaffoldParams

    def scaffold(self, request: dg.ScaffoldRequest[ScaffoldParams]) -> None:
        folder = request.target_path.parent if request.append else request.target_path
        config = Path(request.params.config or folder / _CONFIG_NAME)
        if request.params.config and not config.is_file():
            raise ConfigError(f"there is no config at {config.absolute()}", remedy="Correct --config, or leave it out.")
        if not config.exists():
            config.write_text(_STARTER, encoding="utf-8")
        dg.scaffold_component(request, {"config": os.path.relpath(config, folder)})


@dg.scaffold_with(ShardferryScaffolder)
@dataclass
class ShardferryComponent(dg.Component, dg.Resolvable):
    """Move live tables out of sharded MySQL, into other shards or a Delta lake.

    It gives each workflow of a `shardferry.yaml` its assets, checks, jobs, schedules and sensors. To begin, run
    `dg scaffold defs shardferry.ShardferryComponent NAME`.
    """

    config: Annotated[
        str,
        dg.Resolver.default(description="The shardferry.yaml, relative to this defs.yaml.", examples=[_CONFIG_NAME]),
    ]
    key_prefix: Annotated[
        str | list[str] | None, dg.Resolver.default(description="Goes before each asset key, and each job's name.")
    ] = None
    translation: Annotated[TranslationFn[ShardferryAsset], TranslationFnResolver(_template_variables)] | None = None
    pools: Annotated[
        dict[str, str | None] | None,
        dg.Resolver.default(
            description="The concurrency pools of `copy`, `verify` and `stream`. Null puts that work in no pool.",
            examples=[{"copy": "mysql_reads"}],
        ),
    ] = None

    def get_asset_spec(self, asset: ShardferryAsset) -> dg.AssetSpec:
        """Override this to change an asset's key, group, owners, tags and so on. A `translation` comes after it."""
        return asset.spec

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        if unknown := sorted((self.pools or {}).keys() - _POOLS.keys()):
            raise ConfigError(f"`pools` has no key {unknown[0]}", remedy=choose_from(unknown[0], _POOLS))
        folder = context.path if context.path.is_dir() else context.path.parent
        return definitions_for(
            folder / self.config, self.key_prefix or (), self._translate, _POOLS | (self.pools or {})
        )

    def _translate(self, workflow: Workflow, kind: AssetKind, table: str | None, spec: dg.AssetSpec) -> dg.AssetSpec:
        names = {"workflow": workflow.name, "source": workflow.source.name, "target": workflow.target.name}
        asset = ShardferryAsset(kind=kind, name=spec.key.path[-1], table=table, spec=spec, **names)
        spec = self.get_asset_spec(asset)
        return self.translation(spec, asset) if self.translation else spec
