"""What a workflow's things are called in Dagster. Users' code and history depend on every one of these."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import dagster as dg

from shardferry.errors import ConfigError

# On every run and backfill of a workflow's own jobs, with `Names.base` as its value.
WORKFLOW_TAG = "shardferry/workflow"
# On the runs that may take hours, so that a deployment can limit them: `copy`, `verify` or FOLLOW.
WORK_TAG = "shardferry/work"
FOLLOW = "follow"
# On a cutover job's run: `true` or `false`.
DRY_RUN_TAG = "shardferry/dry_run"
# On a run that has skipped paused tables: their names.
PAUSED_TAG = "shardferry/paused"
# On the runs and backfills that a tick launches: a receipt of the control store that the tick saw.
STORE_TAG = "shardferry/store"
# Dagster's own tags for the first and last partition of a run.
RANGE_START_TAG, RANGE_END_TAG = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
BACKFILL_TAG, SCHEDULE_TAG = "dagster/backfill", "dagster/schedule_name"
_WORK = {"snapshot": "copy", "copy": "copy", "refresh": "copy", "verify": "verify", "repair": "verify"}
# A `schema.name` in which no `_` is doubled or at an end, so that writing `__` for the dot is unambiguous.
_PLAINLY_QUALIFIED = re.compile(r"[A-Za-z0-9]+(_[A-Za-z0-9]+)*\.[A-Za-z0-9]+(_[A-Za-z0-9]+)*")

AssetKind = Literal["table", "stream", "status", "tables"]
# Given an asset's kind, its table if it has one, and its default spec, it returns the spec to use.
Translator = Callable[[AssetKind, str | None, dg.AssetSpec], dg.AssetSpec]


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def sanitize(name: str) -> str:
    """A name that had to change gets a hash, or `a-b` would collide with `a_b`."""
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return name if plain == name else f"{plain}_{short_hash(name)}"


@dataclass(frozen=True)
class Names:
    """The asset keys, tags and other Dagster names of one workflow."""

    workflow: str
    prefix: tuple[str, ...] = ()
    # Whether the source's tables are named `schema.name`.
    has_schemas: bool = False
    # A receipt of the control store that the definitions were loaded from, for a run that has no STORE_TAG.
    store_receipt: str | None = None
    # Whether a table, or another workflow, is named `<workflow>_status`. They keep their keys and names.
    has_status_table: bool = False
    has_status_workflow: bool = False
    translator: Translator | None = None
    # Dagster's concurrency pools, for `copy`, `verify` and `stream`.
    pools: Mapping[str, str | None] = field(default_factory=dict)
    # The keys that the translator has given, by asset, and the other way round.
    _keys: dict[tuple[AssetKind, str], dg.AssetKey] = field(default_factory=dict, init=False, repr=False)
    _owners: dict[dg.AssetKey, tuple[AssetKind, str]] = field(default_factory=dict, init=False, repr=False)

    @property
    def base(self) -> str:
        """The asset group, and the start of the name of each job, op, schedule, sensor and resource."""
        return "__".join(sanitize(part) for part in (*self.prefix, self.workflow))

    def of(self, thing: str) -> str:
        return f"{self.base}_{thing}"

    @property
    def resource(self) -> str:
        return self.of("connections")

    @property
    def io_manager(self) -> str:
        return self.of("io_manager")

    @property
    def status_sensor(self) -> str:
        return self.of("status_asset_sensor" if self.has_status_workflow else "status_sensor")

    def tags_for(self, job: str) -> dict[str, str]:
        work = _WORK.get(job.partition("_")[0])
        return {WORKFLOW_TAG: self.base} | ({WORK_TAG: work} if work else {})

    def pool_for(self, job: str) -> str | None:
        return self.pools.get("stream" if job == "stream" else _WORK.get(job, ""))

    @property
    def stream(self) -> dg.AssetKey:
        return self._key("stream", self._own_name("stream"))

    @property
    def status(self) -> dg.AssetKey:
        return self._key("status", self._own_name("status"))

    @property
    def hub(self) -> dg.AssetKey:
        """The asset that stands for all tables, where there are too many for the stream to depend on each."""
        return self._key("tables", self._own_name("tables"))

    def table(self, table: str) -> dg.AssetKey:
        """`table` is the name on the target."""
        return self._key("table", table)

    def spec(self, kind: AssetKind, table: str | None = None, **attributes: Any) -> dg.AssetSpec:
        """An asset's spec, after the user's translation. Call it before asking for that asset's key."""
        name = self._own_name(kind) if table is None else table
        spec = dg.AssetSpec(self._default_key(kind, name), group_name=self.base, **attributes)
        if self.translator is None:
            return spec
        translated = self.translator(kind, name if kind == "table" else None, spec)
        if translated.partitions_def is not None:
            raise ConfigError(
                f"the translation of {name} sets its partitions, which must be its pairs of shards",
                remedy="Leave `partitions_def` out.",
            )
        if (other := self._owners.setdefault(translated.key, (kind, name))) != (kind, name):
            raise ConfigError(
                f"the translation gives both {other[1]} and {name} the key {translated.key.to_user_string()}",
                remedy="Make the key from `{{ name }}`.",
            )
        self._keys[kind, name] = translated.key
        return translated.replace_attributes(skippable=spec.skippable)

    def _own_name(self, kind: AssetKind) -> str:
        name = f"{self.workflow}_{kind}"
        return f"{name}_{short_hash(name)}" if kind == "status" and self.has_status_table else name

    def _key(self, kind: AssetKind, name: str) -> dg.AssetKey:
        if self.translator is None:
            return self._default_key(kind, name)
        # A new table can be copied before it has an asset.
        return self._keys.get((kind, name)) or self.spec(kind, name).key

    def _default_key(self, kind: AssetKind, name: str) -> dg.AssetKey:
        last = name
        if kind == "table":
            last = (
                name.replace(".", "__") if self.has_schemas and _PLAINLY_QUALIFIED.fullmatch(name) else sanitize(name)
            )
            # Dagster reads `-` as `_` when it names an op's inputs and outputs.
            if last in (f"{self.workflow}_{own}".replace("-", "_") for own in ("stream", "tables")):
                last = f"{last}_{short_hash(name)}"
        return dg.AssetKey([*self.prefix, self.workflow, last])
