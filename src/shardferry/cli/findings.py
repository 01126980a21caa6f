"""The findings of `check` as text for a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from shardferry.model.findings import Finding, place_of
from shardferry.model.workflow import Workflow
from shardferry.planning.split_changes import condensed

# What stands in a cause for the URL of each shard's own database, on a line that lists several shards.
_EACH = "each one"


def finding_lines(findings: Sequence[Finding], workflows: Mapping[str, Workflow]) -> Iterator[str]:
    """Each remedy once, under the causes that it fixes, and then an empty line."""
    by_remedy = defaultdict(list)
    for finding in condensed(findings, "check"):
        by_remedy[finding.level, finding.remedy].append(finding)
    for (_, remedy), alike in by_remedy.items():
        yield from _cause_lines(alike, workflows)
        if remedy:
            yield f"  {remedy}"
        yield ""


def _cause_lines(findings: Sequence[Finding], workflows: Mapping[str, Workflow]) -> Iterator[str]:
    """Servers that were set up alike lack the same things, so their shards share a line."""
    by_cause = defaultdict(list)
    for finding in findings:
        url = _url_of(finding, workflows)
        cause = finding.cause
        if url and cause.startswith(f"{url} "):
            cause = _EACH + cause.removeprefix(url)
        by_cause[finding.workflow, finding.table, bool(finding.shard), cause].append(finding)
    for (workflow, table, _, cause), (first, *others) in by_cause.items():
        shards = first.shard
        if others:
            shards = f"{len(others) + 1} shards ({', '.join(str(each.shard) for each in (first, *others))})"
        where = ", ".join(filter(None, [workflow, shards, table and f"table {table}"]))
        yield f"{first.level}: {where}: {cause if others else first.cause}"


def _url_of(finding: Finding, workflows: Mapping[str, Workflow]) -> str | None:
    """The primary of the shard that the finding is about, as messages name it."""
    if not (finding.workflow and finding.shard):
        return None
    workflow = workflows[finding.workflow]
    for side, keyspace in (("source", workflow.source), ("target", workflow.target)):
        for shard in keyspace.shards:
            if shard.primary and place_of(side, shard.name) == finding.shard:
                return str(shard.primary)
    return None
