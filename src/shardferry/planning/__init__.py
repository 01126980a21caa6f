"""Decide what a workflow replicates: discovery, table selection, streams and pruning, and preflight checks."""
