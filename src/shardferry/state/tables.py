"""The control store's tables as they are today. `migrations` brings every earlier version up to this."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, MetaData, Table, Text

metadata = MetaData()


def _key(*names: str) -> list[Column[str]]:
    return [Column(name, Text, primary_key=True) for name in ("workflow", *names)]


workflows = Table(
    "workflows",
    metadata,
    *_key(),
    Column("started", Boolean),
    Column("discovered_at", Double),
    Column("revision", Integer, nullable=False, server_default="0"),
)
source_tables = Table("source_tables", metadata, *_key("table_name"), Column("facts", JSON, nullable=False))
table_choices = Table(
    "table_choices",
    metadata,
    *_key("table_name"),
    Column("wanted", Boolean),
    Column("generation", BigInteger, nullable=False, server_default="0"),
)
filter_overrides = Table(
    "filter_overrides",
    metadata,
    *_key("table_name", "kind"),
    Column("conditions", JSON, nullable=False),
    Column("replaces", JSON, nullable=False),
)
stream_status = Table(
    "stream_status",
    metadata,
    *_key("source_shard", "target_shard", "table_name"),
    Column("status", JSON, nullable=False),
)
span_overrides = Table("span_overrides", metadata, *_key(), Column("overrides", JSON, nullable=False))
cutovers = Table("cutovers", metadata, *_key(), Column("cutover", JSON, nullable=False))
moves = Table(
    "moves", metadata, *_key(), Column("move_id", Text, nullable=False), Column("target", Text, nullable=False)
)
blocks = Table(
    "blocks",
    metadata,
    *_key("kind", "table_name"),
    Column("generation", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
)
foreign_key_scans = Table("foreign_key_scans", metadata, *_key("scan_id"), Column("scan", JSON, nullable=False))
object_status = Table("object_status", metadata, *_key("target_shard"), Column("statuses", JSON, nullable=False))
verifications = Table(
    "verifications",
    metadata,
    *_key("table_name", "source_shard", "target_shard"),
    Column("result", JSON),
    Column("checkpoint", JSON),
)
sensor_state = Table("journal", metadata, *_key("scope", "kind", "name"), Column("value", JSON, nullable=False))
lake_leases = Table(
    "lake_leases",
    metadata,
    Column("token", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
)
lake_claims = Table(
    "lake_claims",
    metadata,
    *_key("source_shard", "table_name"),
    Column("token", Text),
    Column("last_version", BigInteger),
)
lake_checkpoints = Table(
    "lake_progress",
    metadata,
    *_key("source_shard", "table_name"),
    Column("version", BigInteger, primary_key=True),
    Column("record", JSON, nullable=False),
)
lake_staged = Table(
    "lake_staged", metadata, *_key("source_shard", "table_name", "path"), Column("file", JSON, nullable=False)
)
# `table_name` is the name in the lake here, and the source table's name everywhere else.
lake_columns = Table("lake_columns", metadata, *_key("table_name"), Column("state", JSON, nullable=False))
