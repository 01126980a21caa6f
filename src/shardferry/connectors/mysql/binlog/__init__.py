"""Reads the binlog, only far enough to learn which keys changed."""
