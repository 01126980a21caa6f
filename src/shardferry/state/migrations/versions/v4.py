"""Adds the columns of each lake table, with those whose removed values its history still holds."""

from alembic import op
from sqlalchemy import JSON, Column, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "lake_columns",
        Column("workflow", Text, primary_key=True),
        Column("table_name", Text, primary_key=True),
        Column("state", JSON, nullable=False),
    )
