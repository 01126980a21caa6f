"""Whether a PostgreSQL shard is fit to be a source. It only reads."""

from collections.abc import Iterator, Mapping
from contextlib import closing

from shardferry.connectors.postgres.catalog import Catalog, obstacle_of
from shardferry.connectors.postgres.connection import Connection
from shardferry.connectors.postgres.publication import Publication, Terms, as_entry, lacking_identity, listed_by
from shardferry.connectors.postgres.relations import Relation, load_relations
from shardferry.connectors.postgres.slot import LOGICAL, MORE_SLOTS, Slot
from shardferry.connectors.postgres.wal import NOT_A_STANDBY, Wal
from shardferry.errors import ShardferryError
from shardferry.model.findings import Finding, Level, PreflightResult
from shardferry.model.workflow import Shard, Workflow

# Before these releases, decoding could miss the changes of a table that was published during a transaction.
_FIXED_IN = {14: 18, 15: 13, 16: 9, 17: 5}
# Each reader needs a temporary slot: one follower, and one copy or verification.
_READERS = 2
_MAY_REPLICATE = """
SELECT bool_or(rolname = current_user AND (rolsuper OR rolreplication)
    OR rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')) FROM pg_roles
"""
_ACCESS = """
SELECT c.oid, relnamespace::regnamespace::text, has_schema_privilege(relnamespace, 'USAGE'),
    has_table_privilege(c.oid, 'SELECT'), row_security_active(c.oid)
FROM pg_class c WHERE c.oid = ANY (%s::oid[])
"""
_KEY_SCHEMAS = """
SELECT DISTINCT typnamespace::regnamespace::text
FROM pg_index JOIN pg_attribute ON attrelid = indexrelid JOIN pg_type t ON t.oid = atttypid
WHERE indrelid = ANY (%s::oid[]) AND indisunique AND typtype = 'b' AND NOT has_schema_privilege(typnamespace, 'USAGE')
"""
_FUNCTIONS = """
SELECT oid::regprocedure::text FROM pg_proc
WHERE proname IN ('pg_control_system', 'pg_logical_emit_message') AND NOT has_function_privilege(oid, 'EXECUTE')
"""


def preflight_source(workflow: Workflow, shard: Shard) -> PreflightResult:
    """An error that ends the preflight becomes its last finding."""
    findings: list[Finding] = []
    try:
        with closing(Connection(shard.reader)) as connection:
            for finding in _Preflight(connection, workflow).findings():
                findings.append(finding)
    except ShardferryError as error:
        return PreflightResult((*findings, Finding.of(error)), is_readable=False)
    return PreflightResult(tuple(findings))


class _Preflight:
    """The checks of one shard, on one connection."""

    def __init__(self, connection: Connection, workflow: Workflow) -> None:
        self._connection, self._workflow, self._endpoint = connection, workflow, connection.endpoint
        self._streams = workflow.mode == "stream"
        self._account = connection.value("SELECT quote_ident(current_user)")

    def findings(self) -> Iterator[Finding]:
        slot = Slot(self._connection, Wal(self._connection), self._workflow)
        state = slot.state()
        yield from self._namesakes(slot.name)
        if self._streams:
            yield from self._server()
            yield from self._free_slots(has_slot=state is not None)
            if state and state.loss:
                cause = f"the replication slot {slot.name} {state.loss}, so every table needs a new copy"
                remedy = "To keep that from happening again, raise max_slot_wal_keep_size."
                yield Finding("warning", cause, remedy if state.bytes is None else None)
        elif state:
            cause = f"the replication slot {slot.name} holds WAL, though the workflow no longer streams"
            yield Finding("warning", cause, f"Run: SELECT pg_drop_replication_slot('{slot.name}');")
        with self._connection.snapshot():
            yield from self._tables()
            # Loading no tables raises the error that a run would get for a missing or unfit publication.
            Catalog(self._connection, self._workflow).load(())

    def _server(self) -> Iterator[Finding]:
        if self._connection.value("SELECT pg_is_in_recovery()"):
            yield Finding("error", f"{self._endpoint} is a standby", NOT_A_STANDBY)
        if (level := self._setting("wal_level")) != "logical":
            cause = f"{self._endpoint} has wal_level={level}, so its changes cannot be followed"
            yield Finding("error", cause, LOGICAL)
        if not self._connection.value(_MAY_REPLICATE):
            account = self._account
            remedy = f"Run: ALTER ROLE {account} REPLICATION; or on RDS: GRANT rds_replication TO {account};"
            yield Finding("error", f"{self._endpoint} lacks REPLICATION, which stream mode needs", remedy)
        for (function,) in self._connection.query(_FUNCTIONS):
            remedy = f"Run: GRANT EXECUTE ON FUNCTION {function} TO {self._account};"
            yield Finding("error", f"{self._endpoint} may not call {function}, which stream mode needs", remedy)
        major, minor = divmod(self._connection.version, 10_000)
        if minor < _FIXED_IN.get(major, 0):
            cause = f"{self._endpoint} is PostgreSQL {major}.{minor}, which can lose a newly published table's changes"
            yield Finding("warning", cause, f"Upgrade it to {major}.{_FIXED_IN[major]} or later.")
        if self._setting("max_slot_wal_keep_size") == "-1":
            yield Finding(
                "warning",
                f"{self._endpoint} sets no limit on a slot's WAL, so a workflow that stands still can fill its disk",
                "Set max_slot_wal_keep_size to what the disk can spare. Beyond it, the tables are copied again.",
            )

    def _namesakes(self, ours: str) -> Iterator[Finding]:
        sql = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database() AND NOT temporary"
        for (name,) in self._connection.query(sql):
            if name != ours and name.rpartition("_")[0] == ours.rpartition("_")[0]:
                cause = f"the replication slot {name} holds WAL for another move named {self._workflow.name}"
                remedy = f"If that move has ended, run: SELECT pg_drop_replication_slot('{name}');"
                yield Finding("warning", cause, remedy)

    def _free_slots(self, *, has_slot: bool) -> Iterator[Finding]:
        """Check for free slots and WAL senders. Those that shardferry's readers hold now count as free."""
        slots, senders = self._connection.query(
            "SELECT (SELECT count(*) FROM pg_replication_slots WHERE NOT (temporary AND slot_name ~ '^shardferry_')),"
            " (SELECT count(*) FROM pg_stat_replication WHERE application_name <> 'shardferry')"
        )[0]
        shards = sum(each.reader.address[:2] == self._endpoint.address[:2] for each in self._workflow.source.shards)
        new_slots = 0 if has_slot else 1
        for setting, used, permanent in ("max_replication_slots", slots, new_slots), ("max_wal_senders", senders, 0):
            free, wanted = int(self._setting(setting)) - used, shards * (permanent + _READERS)
            if free < wanted:
                level: Level = "error" if free < shards * permanent + 1 else "warning"
                remedy = MORE_SLOTS if "slots" in setting else f"Raise {setting}, and restart the server."
                cause = f"{self._endpoint} has {free} free under {setting}, and the workflow needs up to {wanted}"
                yield Finding(level, cause, remedy)

    def _tables(self) -> Iterator[Finding]:
        relations, name = load_relations(self._connection), self._workflow.publication
        oids = [member.oid for relation in relations.values() for member in relation.members]
        publication = Publication.load(self._connection, name, oids) if name else None
        taken = {}
        for relation in listed_by(self._workflow, relations):
            table = relation.name
            if obstacle := obstacle_of(relation, streams=self._streams):
                yield Finding("warning", obstacle, "Ignore it, or give it a workflow in `mode: snapshot`.", table=table)
            elif publication and (obstacle := publication.obstacle(relation)):
                yield Finding("warning", obstacle, self._adding(publication, relation), table=table)
            else:
                taken[relation.oid] = relation
                if name and not publication and (unfit := lacking_identity(relation)):
                    cause = "it has no replica identity, so publishing it would make its UPDATE and DELETE fail"
                    yield Finding("error", cause, _identity_advice(unfit), table=table)
        yield from self._access(taken)
        # Check every published table, chosen or not: it is this workflow's publication that would break its writes.
        for relation in relations.values():
            if publication and relation.oid in publication.terms and not obstacle_of(relation, streams=True):
                yield from self._identity(relation, publication.terms[relation.oid])

    def _adding(self, publication: Publication, relation: Relation) -> str | None:
        if relation.oid in publication.terms:
            return None
        sql_name, unfit = self._connection.value("SELECT quote_ident(%s)", publication.name), lacking_identity(relation)
        first = f"It has no replica identity. {_identity_advice(unfit)} Then to" if unfit else "To"
        return f"{first} replicate it, run: ALTER PUBLICATION {sql_name} ADD TABLE {as_entry(relation)};"

    def _identity(self, relation: Relation, terms: Terms) -> Iterator[Finding]:
        table = relation.name
        if unfit := lacking_identity(relation):
            cause = "it is published and has no replica identity, so its UPDATE and DELETE fail"
            yield Finding("error", cause, _identity_advice(unfit), table=table)
            return
        if not (terms.columns or terms.filter_columns):
            return
        sql = "SELECT attnum, attname FROM pg_attribute WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped"
        names = dict(self._connection.query(sql, relation.oid))
        identities = [leaf.identity for leaf in relation.leaves]
        filtered = {names[number] for number in terms.filter_columns or ()}
        if outside := {name for identity in identities if identity for name in filtered - {*identity}}:
            cause = f"its publication filters by {min(outside)}, which is outside its replica identity"
            remedy = f"Move the filter to row_filters, or run: ALTER TABLE {relation.sql_name} REPLICA IDENTITY FULL;"
            yield Finding("error", f"{cause}, so its UPDATE and DELETE fail", remedy, table=table)
        listed = {names[number] for number in terms.columns or ()}
        if listed and any(identity is None or not listed >= {*identity} for identity in identities):
            cause = "its publication's column list does not cover its replica identity, so its UPDATE and DELETE fail"
            yield Finding("error", cause, "Remove the list, and use exclude_columns.", table=table)

    def _access(self, tables: Mapping[int, Relation]) -> Iterator[Finding]:
        for oid, schema, may_enter, may_select, is_policed in self._connection.query(_ACCESS, list(tables)):
            table = tables[oid].name
            if not may_enter:
                remedy = f"Run: GRANT USAGE ON SCHEMA {schema} TO {self._account};"
                yield Finding("error", f"{self._endpoint} lacks USAGE on schema {schema}", remedy)
            if not may_select:
                remedy = f"Run: GRANT SELECT ON {tables[oid].sql_name} TO {self._account};"
                yield Finding("error", f"{self._endpoint} lacks SELECT on it", remedy, table=table)
            if is_policed:
                remedy = f"Run: ALTER ROLE {self._account} BYPASSRLS;"
                yield Finding("error", "row security would hide some of its rows from the copy", remedy, table=table)
        for (schema,) in self._connection.query(_KEY_SCHEMAS, list(tables)):
            cause = f"{self._endpoint} lacks USAGE on schema {schema}, which has the type of a key"
            yield Finding("error", cause, f"Run: GRANT USAGE ON SCHEMA {schema} TO {self._account};")

    def _setting(self, name: str) -> str:
        return str(self._connection.value("SELECT current_setting(%s)", name))


def _identity_advice(leaves: list[Relation]) -> str:
    def statement(leaf: Relation) -> str:
        key = next((key for key in leaf.keys if key.is_immediate), None)
        return f"ALTER TABLE {leaf.sql_name} REPLICA IDENTITY {f'USING INDEX {key.sql_name}' if key else 'FULL'};"

    start = "Run" if all(leaf.keys for leaf in leaves) else "Add a primary key, or run"
    return f"{start}: {' '.join(map(statement, leaves))}"
