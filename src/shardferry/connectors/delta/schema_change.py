"""Change a lake table's columns to the source's, by converting the files that it already has."""

import pyarrow as pa
import pyarrow.compute as pc

from shardferry.connectors.delta.blanking import blanking_notes
from shardferry.connectors.delta.casts import cast, cast_what_fits
from shardferry.connectors.delta.codec import KEPT_PREFIX, RowCodec
from shardferry.connectors.delta.columns import content_of, data_schema, has_added, is_added, signature, source_digests
from shardferry.connectors.delta.file_writer import FileWriter
from shardferry.connectors.delta.files import DataFile
from shardferry.connectors.delta.log import DeltaLog
from shardferry.connectors.delta.owner import Owner
from shardferry.connectors.delta.removals import notes_after
from shardferry.connectors.delta.row_times import present_time, require_no_deleted_rows
from shardferry.connectors.target import Destination
from shardferry.model.schema import DELETED_AT, Alteration

# Column metadata: how a column that DDL added or renamed got its values. Each source shard compares it with its own
# DDL, to learn whether the values are right for its rows too.
_ORIGIN, _UNKNOWN = b"shardferry.origin", "unknown"


def withheld_columns(codec: RowCodec) -> set[str]:
    """The source's columns whose own values the lake does not get: the excluded and the replaced ones."""
    return {column.name for column in codec.table.columns} - _own_columns(codec.schema)


class SchemaChange:
    """The attempts to give a table the codec's columns. Files that one attempt has converted serve the next."""

    def __init__(self, log: DeltaLog, codec: RowCodec, destination: Destination, alteration: Alteration) -> None:
        self._log, self._codec, self._alteration = log, codec, alteration
        self._excluded, self._members = destination.excluded, destination.members
        own = _own_columns(codec.schema)
        # The value that each column which the DDL has added takes in the existing rows.
        added = [column for column in codec.columns if column.name in own and column.name in alteration.added]
        self._fills = {column.name: codec.conversion.first_value(codec.table, column) for column in added}
        self._origins = {n: _UNKNOWN if f is None else f"filled with {f.as_py()!r}" for n, f in self._fills.items()}
        self._origins |= {new: f"renamed from {old}" for old, new in alteration.renamed.items() if new in own}
        if log.owner and not log.owner.key and not alteration.keeps_values:
            # Leave a table's first key NULL in its old rows, or the new copy would keep them all as deleted.
            self._fills |= dict.fromkeys(self._fills.keys() & codec.table.key)
        # For the table's schema as it was at the last attempt, with its notes.
        self._converted: dict[DataFile, DataFile] = {}
        self._converted_from = pa.schema([])

    def has_right_values(self) -> bool:
        """After the commit, ours or another source shard's: whether it did to the rows what our DDL did."""
        is_alike = all(_origin(self._log.schema.field(name)) == origin for name, origin in self._origins.items())
        return is_alike and _UNKNOWN not in self._origins.values()

    def commit(self, owner: Owner) -> bool:
        """Returns False if another commit came first."""
        log, wanted, have = self._log, self._codec.schema, data_schema(self._log.schema)
        if signature(have) == signature(wanted) and log.owner == owner:
            return True
        if not log.schema.equals(self._converted_from, check_metadata=True):
            self._converted, self._converted_from = {}, log.schema
        if has_added(have, DELETED_AT) and not has_added(wanted, DELETED_AT):
            require_no_deleted_rows(log.folder, (file for file in log.files() if file not in self._converted))
        sources = self._sources(have)
        if has_added(have, DELETED_AT) and log.owner and owner.key:
            for column in sorted({*log.owner.key} - {sources.get(name) for name in owner.key}):
                require_no_deleted_rows(log.folder, log.files(), column)
        fields = [self._with_origin(field, sources.get(field.name)) for field in wanted]
        if not log.allow(wanted):
            return False
        appended = [field for field in fields if field.name not in have.names]
        is_null = all((fill := self._fills.get(field.name)) is None or not fill.is_valid for field in appended)
        is_extension = signature(pa.schema([*have, *appended])) == signature(wanted)
        if log.owner == owner and is_extension and is_null:
            return log.append_columns(appended)
        removed, files = self._removed(have, sources), [self._convert(file, sources) for file in log.files()]
        log.folder.require(files)
        # DDL that keeps the values is no edit of the config, and each stream follows it by itself.
        blanked = {} if self._alteration.keeps_values else removed
        if self._members and {file.member for file in log.files()} - {*self._members}:
            # A former member has not had the DDL, and may be replicated again.
            blanked = _gone(have, sources)
        notes = notes_after(log, removed) | blanking_notes(log, blanked)
        return log.replace(owner.table_schema(fields, notes), files)

    def _sources(self, have: pa.Schema) -> dict[str, str]:
        """For each column that keeps its values, its name so far. One that is now computed in another way has none."""
        wanted, renamed = self._codec.schema, self._alteration.renamed
        names = {name: name for name in wanted.names if name in have.names}
        names |= {new: old for old, new in renamed.items() if old in have.names and new in self._origins.keys() - names}
        return {new: old for new, old in names.items() if content_of(have.field(old)) == content_of(wanted.field(new))}

    def _with_origin(self, field: pa.Field, source: str | None) -> pa.Field:
        if is_added(field):
            return field
        if source == field.name:
            origin = _origin(self._log.schema.field(source))
        else:
            origin = self._origins[field.name] if source or field.name in self._fills else _UNKNOWN
        return field.with_metadata((field.metadata or {}) | {_ORIGIN: origin}) if origin else field

    def _removed(self, have: pa.Schema, sources: dict[str, str]) -> dict[str, str]:
        """The columns whose values go because of the config.

        Where any column is withheld, every one that goes counts, since it may be that one under an earlier name.
        """
        gone = _gone(have, sources)
        if withheld_columns(self._codec):
            return gone
        return {name: digest for name, digest in gone.items() if digest or name.lower() in self._excluded}

    def _convert(self, file: DataFile, sources: dict[str, str]) -> DataFile:
        if file not in self._converted:
            folder, codec = self._log.folder, self._codec
            writer = FileWriter(folder, file.origin, codec.schema, codec.table.key)
            self._converted[file] = writer.write(self._converted_rows(folder.read(file), sources))
        return self._converted[file]

    def _converted_rows(self, rows: pa.Table, sources: dict[str, str]) -> pa.Table:
        columns, kept, has_lost_key = {}, {}, pa.repeat(False, rows.num_rows)
        for field in self._codec.schema:
            source = sources.get(field.name)
            fill = self._fills.get(field.name) if source is None else None
            columns[field.name] = pa.repeat(pa.scalar(None, field.type) if fill is None else fill, rows.num_rows)
            if source in rows.column_names:
                try:
                    columns[field.name] = cast(rows[source], field.type)
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                    # The column is NULL until the re-copy that follows has finished.
                    if self._alteration.keeps_values:
                        raise
                    if self._members or has_added(self._codec.schema, DELETED_AT):
                        # No copy brings back a deleted row, or a former member's.
                        columns[field.name] = cast_what_fits(rows[source], field.type)
                    if field.name in self._codec.table.key:
                        is_lost = pc.and_(rows[source].is_valid(), columns[field.name].is_null())
                        has_lost_key = pc.or_(has_lost_key, is_lost)
            if f"{KEPT_PREFIX}{source}" in rows.column_names:
                kept[KEPT_PREFIX + field.name] = rows[f"{KEPT_PREFIX}{source}"]
        if has_added(self._codec.schema, DELETED_AT):
            # The source cannot have a row with such a key any more, and without a key no copy could find that out.
            deleted_now = pc.if_else(has_lost_key, present_time(), None)
            columns[DELETED_AT] = pc.coalesce(columns[DELETED_AT], deleted_now)
        return pa.table(columns | kept)


def _own_columns(schema: pa.Schema) -> set[str]:
    """The columns that hold the source's own values: neither computed nor added."""
    return {name for name, digest in source_digests(schema).items() if not digest}


def _gone(have: pa.Schema, sources: dict[str, str]) -> dict[str, str]:
    """The columns whose values no new column takes, with their digests."""
    return {name: digest for name, digest in source_digests(have).items() if name not in sources.values()}


def _origin(field: pa.Field) -> str:
    return str((field.metadata or {}).get(_ORIGIN, b"").decode())
