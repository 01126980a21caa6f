"""The other workflows that read the tables which a cutover fences, renames or drops."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from shardferry.cutover.command import Command
from shardferry.cutover.sides import ShardSet
from shardferry.cutover.steps import listed
from shardferry.model.workflow import Workflow
from shardferry.planning.catalog import Catalog, build_catalog
from shardferry.state import ControlStore
from shardferry.state.blocks import Block, save_blocks
from shardferry.state.cutovers import load_cutover


def warn_of_readers(
    command: Command, catalog: Catalog, shards: ShardSet, tables: Collection[str], effect: str
) -> dict[str, list[str]]:
    """Warn of the `effect` on each workflow that reads these tables on these shards. Returns what each one reads."""
    store, keyspace = command.store, shards.side.keyspace
    places = {endpoint.address for name in shards.names if (endpoint := keyspace.shard(name).primary)}
    # Use our own list of tables, since the other workflow may not have run its discovery yet.
    names = {keyspace.renames.on_target(name): entry for name, entry in catalog.entries.items() if name in tables}
    facts = {name: replace(entry.facts, name=name) for name, entry in names.items()}
    found = {}
    for other in command.others:
        is_here = any(shard.primary and shard.primary.address in places for shard in other.source.shards)
        if is_here and not load_cutover(store, other.name).ending:
            entries = build_catalog(other, facts, store.choices(other.name), {}, discovered=False).entries
            if read := [name for name, entry in entries.items() if entry.chosen]:
                found[other.name] = read
                warning = f"workflow {other.name} reads {listed(read)} from keyspace {keyspace.name}, and {effect}"
                command.steps.warnings.append(warning)
    return found


def block_readers(workflow: Workflow, store: ControlStore, found: Mapping[str, list[str]]) -> None:
    """Unblocked, the readers would take the tables for dropped, which is no failure, and silently miss their writes."""
    for name, tables in found.items():
        reason = (
            f"workflow {workflow.name} has moved it to keyspace {workflow.target.name}, so this copy gets no more"
            f" changes. Read it from there with a new workflow, and run `shardferry tables remove {name}` for it."
        )
        save_blocks(store, name, [Block("moved_away", reason, table) for table in tables])
