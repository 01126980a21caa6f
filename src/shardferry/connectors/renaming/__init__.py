"""Adapters through which a cutover and reverse replication use a target whose tables `rename` has given other names.

Each takes and returns the source's names, and gives the target's to the connector that it wraps. `registry.py` puts
them in place. Views, routines and triggers are SQL text, and keep the names that their own server knows.
"""
