"""A MySQL or MariaDB shard as a source."""
