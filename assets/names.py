"""What a workflow's things are called in Dagster. Users' code and history depend on every one of these."""

import hashlib
import re
from dataclasses import dataclass

import dagster as dg

# On every run and backfill of a workflow's own jobs, with `Names.base` as its value.
WORKFLOW_TAG = "shardferry/workflow"
# On the runs that may take hours, so that a deployment can limit them: `copy` or `verify`.
WORK_TAG = "shardferry/work"
# On the runs and backfills that a tick launches: a receipt of the control store that the tick saw.
STORE_TAG = "shardferry/store"
# Dagster's own tags for the first and last partition of a run.
RANGE_START_TAG, RANGE_END_TAG = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
_WORK = {"snapshot": "copy", "copy": "copy", "refresh": "copy", "verify": "verify"}
# A `schema.name` in which no `_` is doubled or at an end, so that writing `__` for the dot is unambiguous.
_PLAINLY_QUALIFIED = re.compile(r"[A-Za-z0-9]+(_[A-Za-z0-9]+)*\.[A-Za-z0-9]+(_[A-Za-z0-9]+)*")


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

    def tags_for(self, job: str) -> dict[str, str]:
        work = _WORK.get(job.partition("_")[0])
        return {WORKFLOW_TAG: self.base} | ({WORK_TAG: work} if work else {})

    @property
    def stream(self) -> dg.AssetKey:
        return self._key(f"{self.workflow}_stream")

    @property
    def hub(self) -> dg.AssetKey:
        """The asset that stands for all tables, where there are too many for the stream to depend on each."""
        return self._key(f"{self.workflow}_tables")

    def table(self, table: str) -> dg.AssetKey:
        name = table.replace(".", "__") if self.has_schemas and _PLAINLY_QUALIFIED.fullmatch(table) else sanitize(table)
        # Dagster reads `-` as `_` when it names an op's inputs and outputs.
        is_taken = name in (key.path[-1].replace("-", "_") for key in (self.stream, self.hub))
        return self._key(f"{name}_{short_hash(table)}" if is_taken else name)

    def _key(self, name: str) -> dg.AssetKey:
        return dg.AssetKey([*self.prefix, self.workflow, name])
