"""Keep the continuous streams from taking the run slots that backfills and control jobs need."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from shardferry.assets.dagster_private import pool_limit, run_limits
from shardferry.assets.names import FOLLOW, SCHEDULE_TAG, WORK_TAG, WORKFLOW_TAG

_IN_A_SLOT = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
# A limit on one of these holds up no other kind of run.
_OWN_TAGS = (WORK_TAG, SCHEDULE_TAG)


def why_no_slot(instance: dg.DagsterInstance, run: dg.DagsterRun, pool: str | None) -> str | None:
    """Why this run may not follow. Under each limit, the workflows that came first may keep half of its slots.

    The run decides and not the schedule, since the schedules of all workflows tick at the same moment.
    """
    records = instance.get_run_records(dg.RunsFilter(statuses=_IN_A_SLOT, tags={WORK_TAG: FOLLOW}), ascending=True)
    followers = [*(record.dagster_run for record in records), run]
    for name, slots, shared_tags in _limits(instance, run, pool):
        rivals = (other for other in followers if shared_tags.items() <= other.tags.items())
        workflows = [*dict.fromkeys(other.tags.get(WORKFLOW_TAG) for other in rivals)]
        if run.tags.get(WORKFLOW_TAG) not in workflows[: slots // 2]:
            return f"{name} is {slots}, and continuous streams may keep only half of those slots"
    return None


def _limits(
    instance: dg.DagsterInstance, run: dg.DagsterRun, pool: str | None
) -> Iterator[tuple[str, int, Mapping[str, Any]]]:
    """Each limit that the run shares with other kinds: its name, its slots, and the tags of the runs that it counts."""
    most, by_tag = run_limits(instance)
    if most is not None:
        yield "Dagster's max_concurrent_runs", most, {}
    if pool and (slots := pool_limit(instance, pool)) is not None:
        yield f"the limit of the pool {pool}", slots, {}
    for limit in by_tag:
        key, value = limit["key"], limit.get("value")
        if key in run.tags and key not in _OWN_TAGS and (not isinstance(value, str) or value == run.tags[key]):
            yield f"Dagster's limit on the tag {key}", limit["limit"], {key: run.tags[key]} if value else {}
