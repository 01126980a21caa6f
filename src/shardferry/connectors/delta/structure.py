"""Create a lake table, or check that it is ours and give it the source's columns."""

from dataclasses import replace

from shardferry.connectors.delta.codec import RowCodec
from shardferry.connectors.delta.columns import content_of, has_added, signature
from shardferry.connectors.delta.log import MAX_RACES, DeltaLog
from shardferry.connectors.delta.owner import OWNER_KEY, Owner
from shardferry.connectors.delta.removals import as_notes, first_notes
from shardferry.connectors.delta.row_times import require_no_deleted_rows
from shardferry.connectors.delta.schema_change import SchemaChange, withheld_columns
from shardferry.connectors.members import waits_for_older_member
from shardferry.connectors.target import Destination
from shardferry.errors import TableError, TransientError
from shardferry.model.schema import DELETED_AT, Alteration
from shardferry.state.lake import LakeStreamStore


def prepare(log: DeltaLog, destination: Destination, alteration: Alteration) -> bool:
    """Create the table, or give it these columns. Returns whether the alteration has left its values right."""
    codec = RowCodec(log.workflow, destination)
    owner, withheld = _owner_for(log, destination, codec), withheld_columns(codec)
    if not log.refresh():
        if any(not path.startswith("_delta_log/") for path in log.folder.listing()) and not log.open():
            raise _not_ours(log)
        log.create(owner.table_schema(codec.schema, as_notes([] if withheld else None)), owner.partition_columns)
    log.require_no_namesake(codec.table.name)
    log.require_no_foreign_vectors()
    change = SchemaChange(log, codec, destination, alteration)
    for _ in range(MAX_RACES):
        _check_owner(log, owner)
        found = log.owner
        if found and owner.has_shaped_format and not found.has_shaped_format:
            # The format comes first, so that no earlier release ever works on a shaped table.
            log.put_notes({OWNER_KEY: found.with_shaped_format().text})
        elif found and (notes := first_notes(log, withheld, alteration.added)):
            log.put_notes(notes)
        elif change.commit(replace(owner, format=found.format) if found else owner):
            log.put_mark()
            return change.has_right_values()
    raise TransientError(f"{log.folder.uri} has too many other writers to change its schema")


def require_preparable(log: DeltaLog, destination: Destination) -> None:
    """Raise what `prepare` would refuse the table for. It writes nothing."""
    codec = RowCodec(log.workflow, destination)
    if log.refresh():
        _check_owner(log, _owner_for(log, destination, codec))
        if has_added(log.schema, DELETED_AT) and not has_added(codec.schema, DELETED_AT):
            require_no_deleted_rows(log.folder, log.files())


def require_fit_to_join(log: DeltaLog, destination: Destination, store: LakeStreamStore) -> None:
    """For a merged table's new member."""
    if not log.refresh() or signature(log.schema) == signature(RowCodec(log.workflow, destination).schema):
        return
    records = store.records()
    for member in destination.members:
        if any(each["identity"] == log.identity for each in records.get(member, {}).values()):
            raise waits_for_older_member(log.name, member)


def _owner_for(log: DeltaLog, destination: Destination, codec: RowCodec) -> Owner:
    owner = Owner(log.workflow.name, destination.placement, list(destination.sources), list(codec.table.key))
    owner = owner.writing(log.workflow, codec.table.name)
    is_shaped = owner.is_merged or owner.renamed_from or any(map(content_of, codec.schema))
    return owner.with_shaped_format() if is_shaped else owner


def _check_owner(log: DeltaLog, wanted: Owner) -> None:
    found, has_its_partitions = log.owner, log.partition_columns == wanted.partition_columns
    if found is None:
        if log.files() or not has_its_partitions:
            raise _not_ours(log)
    elif found.workflow != wanted.workflow:
        remedy = "Give the table another name with `rename`, or let one of the two ignore it."
        raise TableError(f"workflow {found.workflow} writes {log.folder.uri}", remedy=remedy)
    elif replace(found, key=wanted.key) != wanted and (log.files() or not has_its_partitions):
        raise TableError(
            f"its rows in the lake came {found.placement}, and would now come {wanted.placement}",
            remedy=f"Restore the config, give the table another name with `rename`, or delete {log.folder.uri} with"
            " all its rows to copy it anew.",
        )


def _not_ours(log: DeltaLog) -> TableError:
    cause = f"{log.folder.uri} already holds data that shardferry did not put there"
    return TableError(cause, remedy="Move it away, or give the table another name with `rename`.")
