"""Work a shift again after a fault that may pass, without letting one failing target hold up the others."""

import itertools
import logging
import random
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

from shardferry.engine.reporting import Report
from shardferry.engine.session import ShardSession, can_follow_all, connections_by_source
from shardferry.errors import LeaseError, ServerError, ShardferryError, TransientError
from shardferry.model.workflow import REVERSE_SUFFIX
from shardferry.planning.move import Move
from shardferry.planning.streams import Stream
from shardferry.state.cutovers import load_cutover

FOR_EVER = float("inf")
_log = logging.getLogger(__name__)
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.1, 10.0
# A server that has never answered is more likely misspelled than restarting.
_FIRST_CONTACT_SECONDS = 3.0
# An idle follower has no headway to show. If it ran this long before it failed, its fault is a new one.
_RECOVERED_SECONDS = 30.0

# By target shard, or under None for the whole shift.
Failures = dict[str | None, ServerError | LeaseError]
_T = TypeVar("_T")


@dataclass
class _Fault:
    """Failures in a row, with no headway between them."""

    error: ServerError | LeaseError
    since: float
    headway: tuple[int, int]
    tries: int = 1
    # Up to the start of the last try, which may have gone on with the other targets for hours.
    lasted: float = 0.0


def back_off(move: Move, error: ShardferryError, tries: int) -> None:
    wait = min(_FIRST_WAIT_SECONDS * 2 ** min(tries - 1, 16), _LONGEST_WAIT_SECONDS)
    _log.warning("%s. Trying again in %.1f s.", str(error.at(workflow=move.name)).rstrip("."), wait)
    move.stop.wait(wait * random.uniform(0.8, 1.2))


def patiently(move: Move, patience: float, work: Callable[[], _T]) -> _T:
    """For a step outside any shift, where it is the control store that can fail."""
    began, tries = time.monotonic(), itertools.count(1)
    while True:
        try:
            return work()
        except TransientError as error:
            if move.stop.is_set() or time.monotonic() - began >= patience:
                raise
            back_off(move, error, next(tries))


class Retrier:
    def __init__(
        self, move: Move, source: str, streams: Collection[Stream] | None, report: Report, patience: float
    ) -> None:
        self._move, self._source, self._streams, self._report, self._patience = move, source, streams, report, patience
        self._reached = {f"target {target}" for target in report.targets_begun()}
        self._faults: dict[str | None, _Fault] = {}
        self._aside: set[str] = set()

    def run(self, work: Callable[[ShardSession], None]) -> Failures:
        """Returns the faults that did not pass."""
        while True:
            began = time.monotonic()
            failures, culprit = self._attempt(work)
            self._note(failures, began, has_ended=culprit is None and None not in failures)
            passing = {key: fault for key, fault in self._faults.items() if self._may_pass(key)}
            if self._move.stop.is_set():
                break
            if culprit is not None:
                if self._faults[culprit].tries > 1 or culprit not in passing:
                    self._aside.add(culprit)
                else:
                    back_off(self._move, failures[culprit], 1)
                continue
            if not passing or (None in failures and None not in passing):
                break
            self._aside = {key for key in self._faults if key is not None and key not in passing}
            fault = passing.get(None) or min(passing.values(), key=lambda fault: fault.tries)
            if self._patience == FOR_EVER and fault.tries > 1:
                self._show(fault.error)
            back_off(self._move, fault.error, fault.tries)
        return {key: fault.error for key, fault in self._faults.items()}

    def _show(self, fault: ShardferryError) -> None:
        try:
            self._report.show_fault(None, fault)
        except TransientError as error:
            # Most likely the fault is the control store's own, and the warning that follows names it.
            _log.debug("The fault cannot be stored: %s", error)

    def _attempt(self, work: Callable[[ShardSession], None]) -> tuple[Failures, str | None]:
        """Returns the failures, and the target that cut the work short, if one did."""
        # A follower's shift never ends, so it tries these again by itself.
        failed_at = time.monotonic() if self._patience == FOR_EVER else FOR_EVER
        errors = {target: self._faults[target].error for target in self._aside}
        move, source, follows = self._move, self._source, self._patience == FOR_EVER
        try:
            catalog = move.catalog(fresh=False)
            needed = connections_by_source(catalog, self._streams)
            if follows:
                move.capacity.keep_for_followers(sum(needed.values()) if can_follow_all(catalog) else 0)
            with (
                move.capacity.holding(needed[source], f"the work on source shard {source}", follows=follows),
                ShardSession(move, source, self._streams, self._report, self._reached) as shift,
            ):
                shift.unreachable |= {t: (e, failed_at) for t, e in errors.items() if isinstance(e, ServerError)}
                work(shift)
                return {target: error for target, (error, _) in shift.unreachable.items()}, None
        except LeaseError as error:
            return {None: error}, None
        except ServerError as error:
            shards = self._move.workflow.target.shards
            culprit = next((s.name for s in shards if s.primary and s.primary == error.endpoint), None)
            return {culprit: error.at(shard=culprit)}, culprit

    def _note(self, failures: Failures, began: float, *, has_ended: bool) -> None:
        now = time.monotonic()
        for key in self._faults.keys() - failures.keys():
            if has_ended or key is None:
                del self._faults[key]
        self._aside &= self._faults.keys()
        for key, error in failures.items():
            old, headway = self._faults.get(key), self._headway(key, error)
            if old and old.error is error:
                continue  # It was set aside, and not tried.
            if not old or old.headway != headway or (self._patience == FOR_EVER and now - began > _RECOVERED_SECONDS):
                self._faults[key] = _Fault(error, now, headway)
            else:
                self._faults[key] = _Fault(error, old.since, headway, old.tries + 1, began - old.since)

    def _headway(self, target: str | None, error: ServerError | LeaseError) -> tuple[int, int]:
        """A cutover's steps count too. It ends our connections to the targets, which is no fault of theirs."""
        move, steps = self._move, 0
        if target is not None or isinstance(error, LeaseError):
            name = move.name.removesuffix(REVERSE_SUFFIX)
            steps = patiently(move, self._patience, lambda: load_cutover(move.store, name)).serial
        return self._report.headway(target), steps

    def _may_pass(self, target: str | None) -> bool:
        fault = self._faults[target]
        is_known = bool(self._reached) if target is None else f"target {target}" in self._reached
        patience = self._patience if is_known else min(self._patience, _FIRST_CONTACT_SECONDS)
        return isinstance(fault.error, TransientError | LeaseError) and fault.lasted < patience
