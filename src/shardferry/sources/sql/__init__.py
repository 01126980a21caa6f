"""Any database that SQLAlchemy can reflect, as a source of snapshots."""
