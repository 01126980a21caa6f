"""What the check `verify` says of a target table, and of each of its partitions, from its members' verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

import dagster as dg

from shardferry.assets.check_results import ERROR, REVISION, WARN, Result, bounded, how_to_repair
from shardferry.assets.events import Metadata
from shardferry.assets.names import short_hash
from shardferry.assets.targets import PartitionView, TargetView
from shardferry.cutover.steps import listed
from shardferry.formatting import plural
from shardferry.model.flow import Stream
from shardferry.verify import Verdict
from shardferry.verify.verdicts import COUNTS

# By source table and stream.
Stored = Mapping[str, Mapping[Stream, Verdict]]
# For each partition that is verified at least in part, a verdict for each member.
PartitionVerdicts = Mapping[Stream, Sequence[Verdict]]
NOT_VERIFIED = Result(WARN, ["Not verified. Run `shardferry verify`."])
_MAX_SAMPLES = 20


def by_partition(table: TargetView, stored: Stored) -> PartitionVerdicts:
    """A member that has no verdict gets one that says so, and thus keeps the partition from passing."""
    verdicts: dict[Stream, list[Verdict]] = {}
    if not any(member.name in stored for member in table.members):
        return verdicts
    for partition in table.partitions:
        members = dict.fromkeys([*(flow.table for flow in partition.flows), *partition.blocked_members])
        found = {name: stored.get(name, {}).get(partition.stream) for name in members}
        if any(found.values()):
            verdicts[partition.stream] = [verdict or _unverified(name, partition) for name, verdict in found.items()]
    return verdicts


def _unverified(member: str, partition: PartitionView) -> Verdict:
    why = "it is blocked" if member in partition.blocked_members else "it has not been verified"
    return Verdict(member, partition.stream, error=why)


def has_passed(verdicts: Iterable[Verdict]) -> bool:
    return all(verdict.passed for verdict in verdicts)


def partition_verdict(table: TargetView, verdicts: Sequence[Verdict]) -> Result:
    metadata, differing = _counts(verdicts), [verdict for verdict in verdicts if verdict.differs]
    if samples := _samples(table, verdicts):
        metadata["samples"] = dg.MetadataValue.json(samples)
    if len(files := [verdict.keys_file for verdict in verdicts if verdict.keys_file]) == 1:
        metadata["keys_file"] = dg.MetadataValue.path(files[0])
    elif files:
        metadata["keys_files"] = dg.MetadataValue.json([*map(str, files[:_MAX_SAMPLES])])
    if has_passed(verdicts):
        return Result(None, ["The differing rows were repaired." if metadata["repaired"] else "Equal."], metadata)
    unknown = [f"Not verified: {line}" for line in _failures(table, filter(_is_unknown, verdicts))]
    if not differing:
        return Result(WARN, bounded(unknown), metadata)
    lines = [*bounded(_failures(table, differing) + unknown), *_examples(table, differing), _repair(differing)]
    return Result(ERROR, lines, metadata)


def table_verdict(table: TargetView, partitions: PartitionVerdicts) -> Result:
    """Over all of a table's partitions."""
    verdicts = [verdict for each in partitions.values() for verdict in each]
    differing, equal = [v for v in verdicts if v.differs], sum(map(has_passed, partitions.values()))
    metadata = _counts(verdicts)
    metadata[REVISION] = short_hash(repr(sorted((v.stream.key, v.at or 0, v.failure or "") for v in verdicts)))
    if times := [verdict.at for verdict in verdicts if verdict.at]:
        metadata["verified_at"] = dg.MetadataValue.timestamp(datetime.fromtimestamp(min(times), UTC))
    total = plural(len(table.partitions), "partition")
    if equal == len(table.partitions):
        done = "The differing rows were repaired. " if metadata["repaired"] else ""
        return Result(None, [f"{done}Equal in {'all ' if equal > 1 else ''}{total}."], metadata)
    troubles = bounded(
        [
            f"{stream.label}: {line}"
            for is_shown in (lambda verdict: verdict.differs, _is_unknown)
            for stream, each in partitions.items()
            for line in _failures(table, filter(is_shown, each))
        ]
    )
    if table.is_merged and verdicts:
        troubles.append(_equal_members(table, verdicts))
    if not differing:
        heading = f"Not verified in {len(table.partitions) - equal:,} of {total}. Run `shardferry verify`."
        return Result(WARN, [heading, *troubles], metadata)
    if samples := [f"{v.stream.key}: {sample}" for v in differing for sample in _samples(table, [v])][:_MAX_SAMPLES]:
        metadata["samples"] = dg.MetadataValue.json(samples)
    if files := [str(verdict.keys_file) for verdict in differing if verdict.keys_file][:_MAX_SAMPLES]:
        metadata["keys_files"] = dg.MetadataValue.json(files)
    heading = f"Rows differ in {len({verdict.stream for verdict in differing}):,} of {total}."
    return Result(ERROR, [heading, _repair(differing), *_examples(table, differing), *troubles], metadata)


def _equal_members(table: TargetView, verdicts: Iterable[Verdict]) -> str:
    passes = Counter(verdict.table for verdict in verdicts if verdict.passed)
    equal = sum(0 < len(member.streams) == passes[member.name] for member in table.members)
    return f"Equal in {equal:,} of its {plural(len(table.members), 'source table')}."


def _counts(verdicts: Sequence[Verdict]) -> Metadata:
    return {name: sum(getattr(verdict, name) for verdict in verdicts) for name in COUNTS}


def _is_unknown(verdict: Verdict) -> bool:
    return not verdict.passed and not verdict.differs


def _failures(table: TargetView, verdicts: Iterable[Verdict]) -> list[str]:
    """Members that have failed alike share a line."""
    members = defaultdict(list)
    for verdict in verdicts:
        members[verdict.failure or ""].append(verdict.table)
    return [f"{listed(names)}: {failure}" if table.is_merged else failure for failure, names in members.items()]


def _samples(table: TargetView, verdicts: Iterable[Verdict]) -> list[str]:
    if not table.is_merged:
        return [str(sample) for verdict in verdicts for sample in verdict.samples]
    return [f"{sample} ({verdict.table})" for verdict in verdicts for sample in verdict.samples][:_MAX_SAMPLES]


def _examples(table: TargetView, verdicts: Iterable[Verdict]) -> list[str]:
    samples = _samples(table, verdicts)[:3]
    return [f"For example: {'; '.join(samples)}."] if samples else []


def _repair(differing: Iterable[Verdict]) -> str:
    return how_to_repair(sorted({verdict.table for verdict in differing}))
