"""What SQLAlchemy sources and SQLite targets share."""
