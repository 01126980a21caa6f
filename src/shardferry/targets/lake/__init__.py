"""A folder of Delta Lake tables as a target."""
