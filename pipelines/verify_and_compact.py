"""The jobs that verify a workflow and compact its lake."""

from collections import defaultdict
from collections.abc import Iterator

import dagster as dg

from shardferry.assets.checks import REPAIR, evaluations
from shardferry.assets.execution import Step, listed_streams, summary
from shardferry.assets.names import Names
from shardferry.model.flow import Scope
from shardferry.pipelines.jobs import JobEvent, OpConfig, asked_partitions, event_job, plain_job
from shardferry.planning.discovery import discover
from shardferry.verify import Verdict, verify


def verify_job(names: Names) -> dg.JobDefinition:
    help_text = "Partition keys by table. An empty list is all of them, and no table at all is every table."
    schema = REPAIR | {"partitions": dg.Field({str: [str]}, {}, description=help_text)}
    return event_job(names, "verify", "Compare source and target, and record each table's check.", schema, _verify)


def compact_job(names: Names) -> dg.JobDefinition:
    schema = {"tables": dg.Field([str], [], description="Names or patterns. An empty list is every table.")}
    return plain_job(names, "compact", "Merge the lake's small files, and delete the expired ones.", schema, _compact)


def _verdicts(step: Step, config: OpConfig) -> list[Verdict]:
    engine, repair = step.engine, config["repair"]
    if not config["partitions"]:
        return verify(engine, repair=repair)
    asked = asked_partitions(step, discover(step.move), config["partitions"]).items()
    return [v for where, tables in asked for v in verify(engine, Scope(tables, where), repair=repair)]


def _verify(step: Step, config: OpConfig) -> Iterator[JobEvent]:
    verdicts = step.run(lambda: _verdicts(step, config))
    planned = step.move.catalog().planned
    yield from evaluations(step, [verdict for verdict in verdicts if verdict.table in planned])
    failures = defaultdict(list)
    for verdict in verdicts:
        if verdict.failure:
            failures[verdict.table, verdict.failure].append(verdict.stream.key)
    rows, repaired = sum(v.rows for v in verdicts), sum(v.repaired for v in verdicts)
    step.log.info(f"Compared {rows:,} rows in {len(verdicts):,} partitions, and repaired {repaired:,}.")
    if failures:
        lines = [f"{table} has not passed on {listed_streams(keys)}: {why}" for (table, why), keys in failures.items()]
        raise dg.Failure(summary(lines), allow_retries=False)


def _compact(step: Step, config: OpConfig) -> None:
    # Imported when needed: a move between MySQL shards need not wait for Delta to load.
    from shardferry.engine.compaction import compact

    lines = [
        f"{table}: merged {done.files_merged:,} files into {done.files_written:,}, and deleted {done.files_deleted:,}."
        for table, done in compact(step.move, config["tables"]).items()
        if done.files_merged or done.files_deleted
    ]
    step.log.info(summary(lines) or "Nothing to merge or delete.")
