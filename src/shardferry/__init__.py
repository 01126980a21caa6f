"""Move live tables between MySQL shards."""
