"""After a switch or a reverse: report the rows that break a foreign key on the side that now takes the writes.

Streams write with foreign key checks off, so they carry a row whether or not its parent is there. The search begins
once the command has ended and let go of its locks. It changes nothing, and whatever stops it is only a warning.
A command that has nothing else to do searches too, which is how a search is repeated.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from shardferry.connectors.constraints import MAX_EXAMPLES, Constraints, Link, links_in
from shardferry.cutover.foreign_keys import keys_on, unnamed
from shardferry.cutover.steps import Steps
from shardferry.errors import ShardferryError, TableError, blaming
from shardferry.formatting import plural
from shardferry.model.workflow import Keyspace, Shard
from shardferry.planning.catalog import Catalog, reason_of
from shardferry.planning.foreign_keys import plan_foreign_key
from shardferry.planning.move import Move
from shardferry.planning.orphan_search import OrphanSearch, open_constraints
from shardferry.planning.reverse import reversed_catalog

_log = logging.getLogger(__name__)


def report_orphans_after_switch(move: Move, catalog: Catalog, steps: Steps) -> None:
    """A row may have been written apart from its parent between the last scan and the write pause."""

    def doubtful_links(constraints: Constraints) -> list[Link]:
        return [
            link for link in links_in(constraints) if link.table in catalog.planned and not _is_certain(catalog, link)
        ]

    remedy = "Move each to its parent's shard, delete it, or drop the key"
    report = _Report(move, steps, "switch", move.workflow.target, doubtful_links, remedy)
    with report.failing_softly("the search for orphans did not finish", Exception, KeyboardInterrupt):
        switched = move.catalog().cutover.targets
        report.run([shard for shard in move.workflow.filled_shards if shard.name in switched])


def report_orphans_after_reverse(move: Move, catalog: Catalog, steps: Steps) -> None:
    """Search every key to or from a moved table, unless the target has enforced it. `catalog` is from before."""
    moved = catalog.planned

    def doubtful_links(constraints: Constraints) -> list[Link]:
        links = [
            link
            for link in (*links_in(constraints), *constraints.links_from_other_schemas())
            if (link.table in moved and not link.schema) or (link.key.parent in moved and not link.key.parent_schema)
        ]
        enforced = _enforced_by_target(catalog, [link for link in links if not link.schema])
        return [link for link in links if link not in enforced]

    report = _Report(move, steps, "reverse", move.workflow.source, doubtful_links, "Delete them, or give them a parent")
    with report.failing_softly("the search for orphans did not finish", Exception, KeyboardInterrupt):
        cutover = move.catalog().cutover
        if cutover.has_fences:
            # A shared database is left out, since the search would read all its resident rows.
            shards = (shard for shard in move.workflow.giving.shards if not move.workflow.is_shared(shard))
            report.run([shard for shard in shards if shard.name not in cutover.sources])


def _is_certain(catalog: Catalog, link: Link) -> bool:
    child = catalog.planned.get(link.table)
    return child is not None and plan_foreign_key(catalog, child, link.key).is_certain


def _enforced_by_target(catalog: Catalog, links: list[Link]) -> set[Link]:
    """The keys that every target shard has, whose rows go both ways together, and none of whose rows stayed behind."""
    back = reversed_catalog(catalog, replace(catalog.cutover, tables=tuple(catalog.planned)))
    links = [
        link
        for link in links
        if _is_certain(catalog, link) and _is_certain(back, link)
        if not (back.planned[link.table].left_rows or back.planned[link.key.parent].left_rows)
    ]
    for shard in catalog.workflow.taking.shards:
        present = keys_on(catalog.workflow, shard) if links else set()
        links = [link for link in links if unnamed(link) in present]
    return set(links)


@dataclass(frozen=True)
class _Report:
    """One command's search of one keyspace, whose findings become the command's warnings."""

    move: Move
    steps: Steps
    command: str
    keyspace: Keyspace
    # The keys to search on a shard.
    links_on: Callable[[Constraints], list[Link]]
    remedy: str

    def run(self, shards: list[Shard]) -> None:
        if self.steps.dry_run and self.steps.taken:
            return
        is_announced = not self.steps.taken
        for shard in shards:
            place = self.keyspace.name + (f" ({shard.name})" if len(self.keyspace.shards) > 1 else "")
            # The primary, since a replica may not have the last rows yet.
            with (
                self.failing_softly(f"{place} could not be searched for orphans", ShardferryError),
                open_constraints(self.move.workflow, shard, on_primary=True) as constraints,
            ):
                for link in self.links_on(constraints):
                    if not is_announced:
                        what = f"look for rows that break a foreign key, while {self.keyspace.name} takes the writes"
                        is_announced = bool(self.steps.take(what, lambda: True))
                    self._search(constraints, link, place)

    @contextmanager
    def failing_softly(self, what: str, *kinds: type[BaseException]) -> Iterator[None]:
        """Turn these errors into a warning, since the command has done its work."""
        try:
            yield
        except kinds as error:
            _log.debug("%s", what, exc_info=True)
            why = "it was interrupted" if isinstance(error, KeyboardInterrupt) else repr(error)
            why = reason_of(error).rstrip(".") if isinstance(error, ShardferryError) else why
            self.steps.warnings.append(f"{what}: {why}. The {self.command} is done; repeat the command to search again")

    def _search(self, constraints: Constraints, link: Link, place: str) -> None:
        table, count, examples = f"{link.schema}.{link.table}" if link.schema else link.table, 0, list[str]()
        try:
            with self.failing_softly(f"on {place}, {link.key} of {table} was not searched", TableError), blaming(table):
                for chunk in OrphanSearch(self.move).chunks(constraints, link):
                    count += chunk.orphans
                    examples = [*examples, *chunk.examples][:MAX_EXAMPLES]
        finally:
            if count:
                shown = "; ".join(examples) + ("; ..." if count > len(examples) else "")
                self.steps.warnings.append(
                    f"on {place}, {table} has {plural(count, 'row')} with no parent, against its {link.key}: {shown}."
                    f" {self.remedy}"
                )
