"""The errors that block a table at a row which has no place, or lies in the wrong one. Each names the row."""

import pyarrow as pa

from shardferry.errors import TableError
from shardferry.formatting import shard_text
from shardferry.model.schema import Table, show_row
from shardferry.model.workflow import Workflow
from shardferry.sharding import Bucketed, Sharded
from shardferry.sharding.parents import inherited_values, orphans_at
from shardferry.sharding.rules import KEEP_ZEROS


def unmapped(table: Table, rule: Sharded, workflow: Workflow, rows: pa.Table) -> TableError:
    """For the first of some rows that the rule of the workflow's target gives no shard."""
    where = f"in keyspace {workflow.target.name}"

    def error(what: str, remedy: str, by_config: str) -> TableError:
        # A rule cannot be changed while its move is switched.
        return _error(table, rule, rows, what, f"{remedy}{'' if workflow.is_reverse else by_config}.")

    read = [rows[column.field][:1].combine_chunks() for column in rule.columns_to_read(table)]
    for level, link in enumerate(rule.links):
        if orphans_at(read[0], level).true_count:
            child = rule.links[level - 1].parent if level else table.name
            what = f"belongs to a row of {child} that has" if level else "has"
            by_config = f", or add `null_shard` to the rule of {child} {where}"
            return error(f"{what} no parent in {link.parent}", "Give it a parent or delete it", by_config)
    values = [inherited_values(each) if rule.links else each for each in read]
    what, by_config = f"cannot be mapped by {rule}", ""
    if rule.links:
        shown = show_row(pa.table(values, names=[*rule.columns]), rule.columns)
        what = f"belongs to a row of {rule.links[-1].parent} with {shown}, which cannot be mapped by {rule.vindex}"
    if any(each.null_count for each in values):
        by_config = f", or add `null_shard` to the rule {where}"
    elif isinstance(rule.vindex, Bucketed):
        by_config = rule.vindex.remedy_for(values[0][0].as_py(), where)
    return error(what, f"Correct the row on the {'target' if workflow.is_reverse else 'source'}", by_config)


def misplaced(table: Table, rule: Sharded, source: str, rows: pa.Table) -> TableError:
    """For the first of some rows that the source's own rule does not put on the shard that has them."""
    remedy = "Move the row to its shard, or correct the source's `sharding`: without a rule, nothing is pruned."
    if rule.have_null(table, rows[:1]).true_count:
        remedy += " A rule's `null_shard` says where the rows with a NULL lie."
    if rule.zerofill and not isinstance(rule.vindex, Bucketed):
        remedy += (
            f" The rule's params need {KEEP_ZEROS} if, and only if, the rows were placed by their padded"
            " text, as early releases of shardferry placed them. See docs/reference/sharding.md."
        )
    return _error(table, rule, rows, f"does not belong on {shard_text(source, 'source')} by {rule}", remedy)


def without_stream(table: Table, rule: Sharded, source: str, rows: pa.Table) -> TableError:
    """For the first of some rows whose target shard, by this rule, takes no rows from the shard that has them."""
    if not rule.links:
        what = f"is on {shard_text(source, 'source')}, and belongs by {rule} on a shard that takes no rows from there"
        return _error(table, rule, rows, what, "Move the row to its shard, or correct its value or the `sharding`.")
    what = f"does not belong on {shard_text(source, 'source')}, by the place of its parent"
    remedy = "Move the row and its parent to their shard, or correct the source's `sharding`."
    return _error(table, rule, rows, what, remedy)


def _error(table: Table, rule: Sharded, rows: pa.Table, what: str, remedy: str) -> TableError:
    deciding = table.select(rule.own_columns) if rule.links else rule.columns_to_read(table)
    fields = dict.fromkeys([*table.key, *(column.field for column in deciding)])
    return TableError(f"the row with {show_row(rows, fields)} {what}", remedy=remedy, table=table.name)
