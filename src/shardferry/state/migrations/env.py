"""Alembic runs this, inside the transaction that `upgrade` has opened."""

from alembic import context

from shardferry.state.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
