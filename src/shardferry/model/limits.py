"""Bounds on input, far above real use, so that a wrong or runaway file is refused before it costs anything."""

MAX_FILE_BYTES = 16 * 2**20
MAX_DEPTH = 32
# These two count what aliases and variables expand to.
MAX_VALUES = 500_000
MAX_CHARACTERS = 32 * 2**20
MAX_SHARDS = 4096
MAX_BUCKETS = 2**20
MAX_FILTER_LENGTH = 65_536
