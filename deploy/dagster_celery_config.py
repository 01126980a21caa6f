"""The workers' settings. `dagster_celery.app` imports a module of this name from the working folder."""

import os
from datetime import timedelta

broker_url = result_backend = os.environ["DAGSTER_REDIS_URL"]
broker_connection_retry_on_startup = True
broker_connection_max_retries = None

# Runs at once on each worker. dagster.yaml's max_concurrent_runs is the sum over all workers.
worker_concurrency = 4
# A process that has loaded the definitions keeps them, and would not know a table that came later.
worker_max_tasks_per_child = 1
# Otherwise a full worker reserves a catch-up, which waits behind its copies while another worker is idle.
worker_prefetch_multiplier = 1
worker_disable_prefetch = True
# Dagster fails a run whose task Redis has forgotten. By default that is after a day, and a copy may take longer.
result_expires = timedelta(days=90)
