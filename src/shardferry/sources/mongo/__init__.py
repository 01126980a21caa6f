"""A MongoDB database as a source."""
