"""Versioned migrations of the control store, run by Alembic."""
