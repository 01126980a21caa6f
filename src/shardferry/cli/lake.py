"""`export` and `compact`."""

from pathlib import Path
from typing import Annotated

import typer

from shardferry.cli.options import AnyWorkflow, ConfigPath, OneWorkflow, open_moves
from shardferry.cli.output import print_table, printable
from shardferry.errors import ConfigError
from shardferry.formatting import plural


def export(
    workflow: OneWorkflow,
    table: Annotated[str, typer.Argument(metavar="TABLE", show_default=False)],
    file: Annotated[Path, typer.Argument(metavar="FILE", show_default=False)],
    columns: Annotated[
        list[str] | None, typer.Option("--column", metavar="NAME", help="Only this column. Repeat it for more.")
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="Only the rows that meet this SQL condition.")
    ] = None,
    shards: Annotated[
        list[str] | None, typer.Option("--shard", metavar="NAME", help="Only this source shard's rows.")
    ] = None,
    include_deleted: Annotated[
        bool, typer.Option("--include-deleted", help="Also the rows that `lake_keep_deleted` has kept.")
    ] = False,
    config: ConfigPath = None,
) -> None:
    """Write a lake table as one plain Parquet file."""
    from shardferry.config import load_config
    from shardferry.lake import export_table

    count = export_table(load_config(config).workflow(workflow), table, file, columns, where, shards, include_deleted)
    print(printable(f"Wrote {plural(count, 'row')} to {file}."))


def compact(workflow: AnyWorkflow = None, config: ConfigPath = None) -> None:
    """Merge a lake's small files, fold in its deletion vectors, and delete files unused for the retention."""
    from shardferry.engine import compaction
    from shardferry.engine.removed_values import remaining_values

    with open_moves(config, workflow) as moves:
        if not any(move.workflow.target.capabilities.needs_compaction for move in moves):
            raise ConfigError("there is no lake to compact", workflow=workflow)
        done = [(move.name, table, result) for move in moves for table, result in compaction.compact(move).items()]
        remaining = [each for move in moves for each in remaining_values(move).values()]
    rows = [(name, table, r.files_merged, r.files_written, r.files_deleted) for name, table, r in done]
    counts = ("FILES MERGED", "INTO", "FILES DELETED")
    print_table(("WORKFLOW", "TABLE", *counts), rows, right=counts)
    for each in remaining:
        print(printable(each.sentence))
