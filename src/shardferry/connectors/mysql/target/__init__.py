"""A MySQL or MariaDB shard as a target."""
