"""MySQL and MariaDB, as a source and as a target. The modules here are shared by both roles."""

from shardferry.connectors.base import Connector, Fencing, SourceSide, TargetSide
from shardferry.connectors.marks import Mark
from shardferry.model.capabilities import Capabilities


def _source() -> SourceSide:
    from shardferry.connectors.mysql.source.conversion import MySQLConversion
    from shardferry.connectors.mysql.source.preflight import key_remedy, preflight_source
    from shardferry.connectors.mysql.source.source import MySQLSource
    from shardferry.connectors.mysql.source.verify_reader import MySQLSourceVerifyReader

    return SourceSide(MySQLSource, MySQLSourceVerifyReader, MySQLConversion, preflight_source, key_remedy)


def _target() -> TargetSide:
    from shardferry.connectors.mysql.fence.fence import open_fence
    from shardferry.connectors.mysql.fence.record import peek
    from shardferry.connectors.mysql.source.write_history import MySQLWriteHistory
    from shardferry.connectors.mysql.target.preflight import preflight_existing_tables, preflight_target
    from shardferry.connectors.mysql.target.reverse import ReverseTarget
    from shardferry.connectors.mysql.target.structure import user_made_types
    from shardferry.connectors.mysql.target.target import MySQLTarget, marks_on
    from shardferry.connectors.mysql.target.verify_reader import MySQLTargetVerifyReader

    return TargetSide(
        lambda workflow, source, shard, _: (
            ReverseTarget(workflow, source, shard, None)
            if workflow.is_reverse
            else MySQLTarget(workflow, source, shard, Mark.of(workflow))
        ),
        lambda workflow, shard, _: MySQLTargetVerifyReader(workflow.name, shard.writer, workflow.lease_seconds),
        preflight_target,
        lambda workflow, shard, _: marks_on(workflow, shard),
        fencing=Fencing(open_fence, lambda workflow, shard: peek(shard.writer, workflow.name), MySQLWriteHistory),
        preflight_existing_tables=preflight_existing_tables,
        declared_types=lambda shard: user_made_types(shard.writer),
    )


CONNECTOR = Connector(
    Capabilities("mysql", "MySQL", has_replicas=True, targets=("mysql", "lake"), streams=True, cuts_over=True),
    ("mysql", "mariadb"),
    source=_source,
    target=_target,
)
