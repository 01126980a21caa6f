"""A partitioned asset for each table's snapshot, and for each workflow a stream asset and a status asset."""
