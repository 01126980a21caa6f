# The Dagster instance, for every machine: DAGSTER_HOME is this folder, or a copy. See docs/guides/deployment.md.

storage:
  postgres:
    postgres_url: {env: DAGSTER_POSTGRES_URL}  # postgresql+psycopg2://user:password@host/dagster

run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker: {env: DAGSTER_REDIS_URL}  # redis://:password@host:6379/0
    backend: {env: DAGSTER_REDIS_URL}
    default_queue: dagster

concurrency:
  runs:
    # The workers' slots added up: two workers with four each. Further runs wait in Dagster's queue, where they can
    # be seen and cancelled. Continuous streams keep at most half of the slots, one for each workflow.
    max_concurrent_runs: 8
    # Copies and verifications take hours. These limits keep a slot free for a stream's next run, or a control job.
    tag_concurrency_limits:
      - {key: shardferry/work, value: copy, limit: 2}
      - {key: shardferry/work, value: verify, limit: 1}
      # A backfill that is launched by hand has no tag of ours, so its runs come on top and can take that slot.
      - {key: dagster/backfill, limit: 2}

run_monitoring:
  enabled: true
  poll_interval_seconds: 30
  start_timeout_seconds: 600
  cancel_timeout_seconds: 300
  # The sensor and the schedule launch whatever a dead run left, and it goes on from the last committed chunk.
  max_resume_run_attempts: 0

# A worker's disk cannot be read by the webserver. The engine's log is in each run's events.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# So that a source which is slow to answer holds up no other workflow, and no status.
sensors: {use_threads: true, num_workers: 8}
schedules: {use_threads: true, num_workers: 4}

retention:
  sensor:
    purge_after_days: {skipped: 1}
  schedule:
    purge_after_days: {skipped: 7}

telemetry: {enabled: false}
nux: {enabled: false}
