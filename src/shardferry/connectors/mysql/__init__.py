"""The connector for MySQL and MariaDB.

`CONNECTOR` is all that the rest of shardferry knows of this package. `connectors/base.py` explains each field, and
`connectors/registry.py` lists the connectors. Each side is imported on first use, so that reading a config stays quick.

    source/   reads a shard: chunks for the copy, and the changed rows for the catch-up
    binlog/   finds the changed keys for `source/`
    target/   writes a shard: tables, rows and checkpoints
    fence/    stops the application's writes during a cutover
    shared/   tells, fences and removes the moving rows of a table that stays in use
    objects/  reads and creates views, routines, events and triggers

The modules beside this one are shared by those six.
"""

from shardferry.connectors.base import Connector, Fencing, SourceSide, TargetSide
from shardferry.model.capabilities import Capabilities


def _source() -> SourceSide:
    from shardferry.connectors.mysql.source.conversion import MySQLConversion
    from shardferry.connectors.mysql.source.preflight import key_remedy, preflight_source
    from shardferry.connectors.mysql.source.source import MySQLSource
    from shardferry.connectors.mysql.source.verify_reader import MySQLSourceVerifyReader

    return SourceSide(
        open=MySQLSource,
        open_verify_reader=MySQLSourceVerifyReader,
        conversion=MySQLConversion,
        preflight=preflight_source,
        key_remedy=key_remedy,
    )


def _target() -> TargetSide:
    from shardferry.connectors.mysql.constraints import MySQLConstraints
    from shardferry.connectors.mysql.fence.fence import open_fence
    from shardferry.connectors.mysql.fence.state import peek
    from shardferry.connectors.mysql.objects.objects import open_objects
    from shardferry.connectors.mysql.shared.survey import MySQLSharedDatabase
    from shardferry.connectors.mysql.source.write_history import MySQLWriteHistory
    from shardferry.connectors.mysql.spelling import stored_text
    from shardferry.connectors.mysql.target.preflight import preflight_target
    from shardferry.connectors.mysql.target.preflight_tables import preflight_tables
    from shardferry.connectors.mysql.target.records import user_made_types
    from shardferry.connectors.mysql.target.target import MySQLTarget, marks_on
    from shardferry.connectors.mysql.target.verify_reader import MySQLTargetVerifyReader

    # A MySQL target keeps its checkpoints beside its rows, so it has no use for the control store.
    return TargetSide(
        open=lambda workflow, source, shard, _store: MySQLTarget(workflow, source, shard),
        open_verify_reader=lambda workflow, shard, _store: MySQLTargetVerifyReader(workflow, shard),
        preflight=preflight_target,
        preflight_tables=preflight_tables,
        read_marks=lambda workflow, shard, _store: marks_on(workflow, shard),
        declared_types=user_made_types,
        fencing=Fencing(
            open=open_fence,
            peek=peek,
            open_write_history=MySQLWriteHistory,
            open_constraints=MySQLConstraints,
            open_shared=MySQLSharedDatabase,
            stored_text=stored_text,
        ),
        open_objects=open_objects,
        open_to_read=lambda workflow, source, shard, _store: MySQLTarget(workflow, source, shard, only_reads=True),
    )


CONNECTOR = Connector(
    Capabilities(
        "mysql",
        "MySQL",
        has_replicas=True,
        targets=("mysql", "lake"),
        streams=True,
        computes_columns=True,
        cuts_over=True,
        has_objects=True,
        takes_renames=True,
    ),
    schemes=("mysql", "mariadb"),
    source=_source,
    target=_target,
)
