"""What a cutover affects outside its own tables: other workflows that read them, and copies that have gone stale."""

from collections.abc import Collection, Iterator, Mapping

from shardferry.connectors.fence import Fence
from shardferry.cutover.steps import listed
from shardferry.model.workflow import Keyspace
from shardferry.planning.catalog import Catalog, build_catalog
from shardferry.planning.move import Move
from shardferry.state.blocks import Block, save_blocks
from shardferry.state.cutovers import load_cutover


def readers(move: Move, keyspace: Keyspace, shards: Collection[str], tables: Collection[str]) -> dict[str, list[str]]:
    """The config's other workflows that read some of these tables on these shards, each with those that it reads."""
    places = {endpoint.address for name in shards if (endpoint := keyspace.shard(name).primary)}
    # Our facts, since the other workflow may not have looked at its source yet.
    facts = {name: entry.facts for name, entry in move.catalog().entries.items() if name in tables}
    found = {}
    for other in move.others:
        is_here = any(shard.primary and shard.primary.address in places for shard in other.source.shards)
        if is_here and not load_cutover(move.store, other.name).ending:
            entries = build_catalog(other, facts, move.store.choices(other.name), {}, discovered=False).entries
            found[other.name] = [name for name, entry in entries.items() if entry.chosen]
    return {name: read for name, read in found.items() if read}


def reader_warnings(found: Mapping[str, list[str]], keyspace: Keyspace, effect: str) -> list[str]:
    return [
        f"workflow {name} reads {listed(tables)} from keyspace {keyspace.name}, and {effect}"
        for name, tables in found.items()
    ]


def block_readers(move: Move, found: Mapping[str, list[str]]) -> None:
    """A table that is dropped on the source is no failure. One that goes on elsewhere, unread, is."""
    for name, tables in found.items():
        reason = (
            f"workflow {move.name} has moved it to keyspace {move.workflow.target.name}, so this copy gets no more"
            f" changes. Read it from there with a new workflow, and run `shardferry tables remove {name}` for it."
        )
        save_blocks(move.store, name, [Block("moved_away", reason, table) for table in tables])


def stale_copies(catalog: Catalog, targets: Mapping[str, Fence]) -> Iterator[str]:
    for name in sorted({name for fence in targets.values() for name in fence.filled_tables()} - catalog.planned.keys()):
        entry = catalog.entries.get(name)
        why = entry.reason.removesuffix("; the target keeps its data") if entry else "the source no longer has it"
        yield (
            f"the target's {name} is stale, since it has left the workflow ({why}). It is not switched or fenced:"
            " drop it there, or add it to the workflow again"
        )
