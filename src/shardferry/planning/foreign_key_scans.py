"""Scan the source for the foreign keys that depend on its rows, and give the target the keys that it is to keep.

A copy adds the keys that were known to hold when it began. Others follow from a scan, or from a parent that came later.

Each key is scanned once, and the answer is stored. A later write can put a row apart from its parent. That harms no
copy, since streams write with foreign key checks off, so only `switch` has to ask again.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from shardferry.connectors.constraints import Link, links_in
from shardferry.errors import ServerError, TableError
from shardferry.formatting import shard_text
from shardferry.model.flow import EVERYTHING, Scope
from shardferry.planning.catalog import Catalog, reason_of
from shardferry.planning.foreign_keys import plan_foreign_keys, scan_id
from shardferry.planning.move import Move
from shardferry.planning.orphan_search import OrphanSearch, open_constraints
from shardferry.state.foreign_key_scans import ForeignKeyScan, load_foreign_key_scans, save_foreign_key_scan

_log = logging.getLogger(__name__)
_WORK = "looking at foreign keys"
# `check` must stay quick. A run goes on from where it stopped.
_CHECK_SECONDS = 5.0
# How often a follower with nothing left to scan looks whether the target has its keys, and retries what failed.
_LOOK_SECONDS = 60.0


class ForeignKeyScanner:
    """A run's part. A failure is only logged, since no row depends on it, and it is tried again later."""

    def __init__(self, move: Move, stop: threading.Event, scope: Scope = EVERYTHING) -> None:
        self._move, self._stop, self._scope = move, stop, scope
        self._catalog: Catalog | None = None
        self._links: list[Link] = []
        # When these links were last found to need nothing more.
        self._done_at = -math.inf

    def work(self, seconds: float = math.inf) -> bool:
        """Scan for up to so long, and add the keys that hold. Returns False if the time was too short."""
        move = self._move
        if (catalog := move.catalog(fresh=False)) is not self._catalog:
            links = [link for link in _possible_links(catalog) if self._scope.has_table(link.table)]
            self._done_at = self._done_at if links == self._links else -math.inf
            self._catalog, self._links = catalog, links
        if not self._links or time.monotonic() - self._done_at < _LOOK_SECONDS:
            return True
        search = OrphanSearch(move, max(seconds, 1.0), self._stop)
        _resume(move, search, [link for link in self._links if link.shared_columns], lambda scan: scan.ended_at is None)
        if search.is_over:
            return self._stop.is_set()
        if _possible_links(catalog := move.catalog()):
            for problem in update_target_foreign_keys(
                move, catalog, [shard.name for shard in move.workflow.filled_shards]
            ):
                _log.warning("%s: %s", move.name, problem)
        self._done_at = time.monotonic()
        return True


def scan_briefly(move: Move) -> None:
    """`check`'s part. It also looks again where a key was refused, since the user may have corrected the rows."""
    links = [link for link in _possible_links(move.catalog()) if link.shared_columns]
    _resume(move, OrphanSearch(move, _CHECK_SECONDS, interrupts=True), links, lambda scan: not scan.shows_together)


def scan_again(move: Move, link: Link, shards: Collection[str]) -> None:
    """`switch`'s part: scan these source shards from the start, however long it takes, and store the answer."""
    *_, scan = _advance(move, OrphanSearch(move), link, ForeignKeyScan(), shards)
    save_foreign_key_scan(move.store, move.name, scan_id(link), scan)


def update_target_foreign_keys(move: Move, catalog: Catalog, shards: Collection[str]) -> list[str]:
    """Add the kept keys that these target shards lack, and drop ours that are not kept. Returns what failed."""
    plans, problems = list(plan_foreign_keys(catalog)), list[str]()
    search = OrphanSearch(move)
    wanted = [plan.link for plan in plans if plan.is_kept and not search.is_paused(plan.link)]
    unwanted = {(plan.link.table, plan.link.key.name) for plan in plans if plan.why_dropped}
    for shard in shards:
        try:
            with move.connections.holding(2, _WORK):
                problems += _update_shard(move, shard, wanted, unwanted)
        except ServerError as error:
            # Until a copy has begun there, the shard's database need not exist.
            if any(status.target == shard and status.copy_began_at for status in move.store.statuses(move.name)):
                problems.append(f"the foreign keys of {shard_text(shard, 'target')} cannot be read: {reason_of(error)}")
    return problems


def misdirected_keys(wanted: Iterable[Link], present: Iterable[Link]) -> set[tuple[str, str]]:
    """Table and name of each key on a target that leads to its parent's earlier copy, after an edit of `rename`."""
    parents = {(link.table, link.key.name): link.key.parent for link in wanted}
    found = {(link.table, link.key.name): link.key.parent for link in present}
    return {key for key, parent in found.items() if parents.get(key, parent) != parent}


def _update_shard(move: Move, shard: str, wanted: list[Link], unwanted: set[tuple[str, str]]) -> Iterator[str]:
    workflow = move.workflow
    with open_constraints(workflow, workflow.target.shard(shard), on_primary=True) as target:
        links = links_in(target)
        misdirected = misdirected_keys(wanted, links)
        present = {(link.table, link.key.name) for link in links} - misdirected
        for table, name in sorted((unwanted & present) | misdirected):
            try:
                target.drop_foreign_keys(move.name, table, [name])
            except (ServerError, TableError) as error:
                yield (
                    f"foreign key {name} of {table} cannot be dropped on {shard_text(shard, 'target')}:"
                    f" {reason_of(error)}"
                )
        if not (missing := [link for link in wanted if (link.table, link.key.name) not in present]):
            return
        feeding = next(stream.source for stream in move.catalog(fresh=False).streams if stream.target == shard)
        with open_constraints(workflow, workflow.source.shard(feeding), on_primary=False) as source:
            for link in missing:
                try:
                    if definition := source.definition_of(link):
                        target.add_foreign_key(move.name, link, definition)
                except (ServerError, TableError) as error:
                    yield (
                        f"{link.key} cannot be added to {link.table} on {shard_text(shard, 'target')}:"
                        f" {reason_of(error)}"
                    )


def _possible_links(catalog: Catalog) -> list[Link]:
    """Those that are kept, or that the rows decide. None once a cutover has begun: a table in use is never altered."""
    if catalog.cutover.idle_sources or catalog.cutover.ending or not catalog.workflow.filled_shards:
        return []
    links = (plan.link for plan in plan_foreign_keys(catalog) if plan.link.shared_columns or plan.is_kept)
    return [link for link in links if {link.table, link.key.parent} <= catalog.runnable.keys()]


def _resume(move: Move, search: OrphanSearch, links: list[Link], is_due: Callable[[ForeignKeyScan], bool]) -> None:
    """Go on with the scans that are due, the smallest table first, and save each step."""
    scans, entries = load_foreign_key_scans(move.store, move.name), move.catalog().entries
    shards = [shard.name for shard in move.workflow.giving.shards]
    for link in sorted(links, key=lambda link: entries[link.table].facts.rows):
        saved = scans.get(scan_id(link), ForeignKeyScan())
        if not is_due(saved) or search.is_over or search.is_paused(link):
            continue
        # A scan that ended at a row goes on from just before that row. One that found no rows starts over.
        start = (
            ForeignKeyScan() if saved.ended_at and saved.apart is None else replace(saved, apart=None, ended_at=None)
        )
        try:
            with closing(_advance(move, search, link, start, shards)) as steps:
                for scan in steps:
                    is_ours = save_foreign_key_scan(move.store, move.name, scan_id(link), scan, replacing=saved)
                    if not is_ours or search.is_paused(link):
                        break
                    saved = scan
        except (ServerError, TableError) as error:
            _log.warning("%s: %s of %s cannot be scanned: %s", move.name, link.key, link.table, reason_of(error))


def _advance(
    move: Move, search: OrphanSearch, link: Link, scan: ForeignKeyScan, shards: Collection[str]
) -> Generator[ForeignKeyScan, None, None]:
    """The scan after each chunk. It reads a shard's replica, if it has one."""
    began = time.monotonic() - scan.seconds
    for name in [name for name in shards if name not in scan.finished_shards]:
        shard = move.workflow.source.shard(name)
        with move.connections.holding(1, _WORK), open_constraints(move.workflow, shard, on_primary=False) as source:
            for chunk in search.chunks(source, link, scan.cursors.get(name)):
                scan = replace(scan, seconds=time.monotonic() - began)
                # An orphan that was gone a moment later, when its key was read, does not count.
                if chunk.examples:
                    yield replace(scan, apart=chunk.examples[0], ended_at=time.time())
                    return
                scan = replace(scan, rows=scan.rows + chunk.referring)
                if chunk.cursor is None:
                    scan = replace(scan, finished_shards=(*scan.finished_shards, name))
                else:
                    scan = replace(scan, cursors={**scan.cursors, name: chunk.cursor})
                yield scan
        if name not in scan.finished_shards:
            return
    yield replace(scan, ended_at=time.time())
