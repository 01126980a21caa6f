"""The first format."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, Text

revision = "1"
down_revision = None


def _key(*names: str) -> list[Column[str]]:
    return [Column(name, Text, primary_key=True) for name in ("workflow", *names)]


def upgrade() -> None:
    op.create_table(
        "workflows",
        *_key(),
        Column("started", Boolean),
        Column("discovered_at", Double),
        Column("revision", Integer, nullable=False, server_default="0"),
    )
    op.create_table("source_tables", *_key("table_name"), Column("facts", JSON, nullable=False))
    op.create_table(
        "table_choices",
        *_key("table_name"),
        Column("wanted", Boolean),
        Column("generation", BigInteger, nullable=False, server_default="0"),
    )
    op.create_table(
        "filter_overrides",
        *_key("table_name", "kind"),
        Column("conditions", JSON, nullable=False),
        Column("replaces", JSON, nullable=False),
    )
    op.create_table(
        "stream_status", *_key("source_shard", "target_shard", "table_name"), Column("status", JSON, nullable=False)
    )
    op.create_table("span_overrides", *_key(), Column("overrides", JSON, nullable=False))
    op.create_table("cutovers", *_key(), Column("cutover", JSON, nullable=False))
    op.create_table(
        "verifications",
        *_key("table_name", "source_shard", "target_shard"),
        Column("result", JSON),
        Column("checkpoint", JSON),
    )
    op.create_table("journal", *_key("scope", "kind", "name"), Column("value", JSON, nullable=False))
    op.create_table(
        "lake_leases",
        Column("token", Text, primary_key=True),
        Column("expires_at", Double, nullable=False),
        Column("host", Text, nullable=False),
        Column("pid", Integer, nullable=False),
    )
    op.create_table(
        "lake_claims", *_key("source_shard", "table_name"), Column("token", Text), Column("last_version", BigInteger)
    )
    op.create_table(
        "lake_progress",
        *_key("source_shard", "table_name"),
        Column("version", BigInteger, primary_key=True),
        Column("record", JSON, nullable=False),
    )
    op.create_table("lake_staged", *_key("source_shard", "table_name", "path"), Column("file", JSON, nullable=False))
