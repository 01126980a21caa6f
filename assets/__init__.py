"""A partitioned asset for each table's snapshot, and one for each workflow's stream."""
