"""The other workflows that read the tables which a cutover fences, renames or drops."""

from collections.abc import Collection, Iterable, Mapping

from shardferry.cutover.sides import ShardSet
from shardferry.cutover.steps import listed
from shardferry.model.workflow import Keyspace, Workflow
from shardferry.planning.catalog import Catalog, build_catalog
from shardferry.state import ControlStore
from shardferry.state.blocks import Block, save_blocks
from shardferry.state.cutovers import load_cutover


def readers(
    catalog: Catalog, store: ControlStore, others: Iterable[Workflow], shards: ShardSet, tables: Collection[str]
) -> dict[str, list[str]]:
    """By name, those of `others` that read some of these tables on these shards, each with the tables it reads."""
    places = {endpoint.address for name in shards.names if (endpoint := shards.side.keyspace.shard(name).primary)}
    # Use our own list of tables, since the other workflow may not have run its discovery yet.
    facts = {name: entry.facts for name, entry in catalog.entries.items() if name in tables}
    found = {}
    for other in others:
        is_here = any(shard.primary and shard.primary.address in places for shard in other.source.shards)
        if is_here and not load_cutover(store, other.name).ending:
            entries = build_catalog(other, facts, store.choices(other.name), {}, discovered=False).entries
            found[other.name] = [name for name, entry in entries.items() if entry.chosen]
    return {name: read for name, read in found.items() if read}


def reader_warnings(found: Mapping[str, list[str]], keyspace: Keyspace, effect: str) -> list[str]:
    return [
        f"workflow {name} reads {listed(tables)} from keyspace {keyspace.name}, and {effect}"
        for name, tables in found.items()
    ]


def block_readers(workflow: Workflow, store: ControlStore, found: Mapping[str, list[str]]) -> None:
    """Unblocked, the readers would take the tables for dropped, which is no failure, and silently miss their writes."""
    for name, tables in found.items():
        reason = (
            f"workflow {workflow.name} has moved it to keyspace {workflow.target.name}, so this copy gets no more"
            f" changes. Read it from there with a new workflow, and run `shardferry tables remove {name}` for it."
        )
        save_blocks(store, name, [Block("moved_away", reason, table) for table in tables])
