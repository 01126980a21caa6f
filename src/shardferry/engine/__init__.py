"""Move the rows. `run.py` is the entry point, and `lifecycle.py` decides what each table does next.

The engine knows databases only by the protocols in `connectors`, and knows nothing of Dagster.
"""
