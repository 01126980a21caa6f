"""Run one worker thread for each source shard, and reconnect it after a fault that may pass."""

import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from shardferry.engine.lifecycle import Blocked
from shardferry.engine.report import Outcome, Report
from shardferry.engine.runtime import Runtime
from shardferry.engine.session import ShardSession
from shardferry.errors import LeaseError, ServerError, TransientError
from shardferry.formatting import shard_text
from shardferry.model.flow import Scope
from shardferry.model.workflow import REVERSE_SUFFIX
from shardferry.planning.connection_budget import can_follow_all, connections_by_source
from shardferry.state.cutovers import load_cutover

_log = logging.getLogger(__name__)
# An idle follower commits nothing to show that it has recovered. After running this long, its next fault is a new one.
_RECOVERED_SECONDS = 30.0

Work = Callable[[ShardSession], None]
# By target shard, or under None for the source and the control store.
_Errors = dict[str | None, ServerError | LeaseError]


def on_each_shard(runtime: Runtime, work: Work, scope: Scope, threads: int, shares: Sequence[Scope]) -> list[Outcome]:
    """Do the work on each source shard of the scope, once for each of the `shares` into which the scope is divided."""
    catalog = runtime.move.catalog()
    catalog.check()
    with ThreadPoolExecutor(threads, "shard") as pool:
        futures = [
            pool.submit(ShardWorker(runtime, source, share, work).run)
            for source in catalog.sources_in(scope)
            for share in shares
        ]
        try:
            return [outcome for future in futures for outcome in future.result()]
        except TransientError:
            # The control store is unreachable. The caller may try again, so its other work is not stopped.
            pool.shutdown(cancel_futures=True)
            raise
        except BaseException:
            runtime.stop.set()
            raise


@dataclass
class _Outage:
    """One server's failures in a row, with no work committed between them."""

    error: ServerError | LeaseError
    since: float
    work_done: int
    failures: int = 1
    # Up to the start of the last attempt, which may have gone on with the other targets for hours.
    lasted: float = 0.0


class ShardWorker:
    """Work on one source shard, in a new session after each fault. A target that keeps failing holds up no other."""

    def __init__(self, runtime: Runtime, source: str, scope: Scope, work: Work, *, follows: bool = False) -> None:
        """A worker that `follows` repeats its work until the run is stopped, and has no retry timeout."""
        self._runtime, self._source, self._scope, self._work, self._follows = runtime, source, scope, work, follows
        self._move, self._retry = runtime.move, runtime.retry_policy(math.inf if follows else None)
        self._outages: dict[str | None, _Outage] = {}
        # The targets that the next attempt goes without.
        self._skipped: set[str] = set()
        # The targets that have ever answered, and None if any server has.
        self._known: set[str | None] = set()

    def run(self) -> list[Outcome]:
        self._report = self._retry.call(lambda: Report(self._runtime, self._source))
        # The cutover's serial when this worker began, or when a cutover last ended its connections.
        self._serial = self._cutover_serial()
        if begun := self._report.targets_begun():
            self._known |= {None, *begun}
        # A follower's session ends without a fault only to let other shards use its connections for a while.
        pause = self._move.workflow.target.capabilities.seconds_between_sessions
        while not (errors := self._work_with_retries()):
            if not self._follows or self._runtime.sleep(pause):
                break
        # After a fault that did not pass, the retry timeout is used up.
        return self._outcomes(errors) if errors else self._retry.call(lambda: self._outcomes({}))

    def _work_with_retries(self) -> _Errors:
        """Returns the faults that did not pass."""
        while True:
            began = self._runtime.clock.now()
            errors, interrupter = self._attempt()
            if self._was_evicted(errors, interrupter):
                _log.debug("A cutover has taken the streams over: %s", errors[interrupter])
                if self._runtime.stop.is_set():
                    break
                continue
            self._update_outages(errors, began, has_ended=interrupter is None and None not in errors)
            retryable = {key: outage for key, outage in self._outages.items() if self._may_pass(key)}
            if self._runtime.stop.is_set():
                break
            if interrupter is not None:
                # The other targets' work was cut short. Give this one a second chance, and then go on without it.
                if self._outages[interrupter].failures > 1 or interrupter not in retryable:
                    self._skipped.add(interrupter)
                else:
                    self._retry.back_off(errors[interrupter], 1)
                continue
            if not retryable or (None in errors and None not in retryable):
                break
            self._skipped = {key for key in self._outages if key is not None and key not in retryable}
            outage = retryable.get(None) or min(retryable.values(), key=lambda outage: outage.failures)
            if self._follows and outage.failures > 1:
                try:
                    self._report.show_fault(None, outage.error)
                except TransientError as error:
                    # Most likely the fault is the control store's own, and the warning that follows names it.
                    _log.debug("The fault cannot be stored: %s", error)
            self._retry.back_off(outage.error, outage.failures)
        return {key: outage.error for key, outage in self._outages.items()}

    def _attempt(self) -> tuple[_Errors, str | None]:
        """One session. Returns its errors, and the target whose error ended it early, if one did."""
        budget, source, follows = self._move.connections, self._source, self._follows
        # A follower's session never ends, so it reconnects to skipped targets by itself. Other sessions never do.
        failed_at = self._runtime.clock.now() if follows else math.inf
        skipped = {target: self._outages[target].error for target in self._skipped}
        try:
            catalog = self._move.catalog(fresh=False)
            needed = connections_by_source(catalog, self._scope)
            if follows:
                budget.reserve_for_followers(sum(needed.values()) if can_follow_all(catalog) else 0)
            with (
                budget.holding(needed[source], f"the work on {shard_text(source, 'source')}", follows=follows),
                ShardSession(self._runtime, source, self._scope, self._report) as session,
            ):
                session.unreachable |= {t: (e, failed_at) for t, e in skipped.items() if isinstance(e, ServerError)}
                try:
                    self._work(session)
                finally:
                    self._known |= {None, *session.writers}
                return {target: error for target, (error, _) in session.unreachable.items()}, None
        except LeaseError as error:
            return {None: error}, None
        except ServerError as error:
            shards = self._move.workflow.taking.shards
            target = next((s.name for s in shards if s.primary and s.primary == error.endpoint), None)
            return {target: error.at(shard=target)}, target

    def _was_evicted(self, errors: _Errors, interrupter: str | None) -> bool:
        """Whether a cutover ended the session, which is no fault. A real one shows again in the next session."""
        error = errors.get(interrupter)
        if not isinstance(error, LeaseError) and not (interrupter is not None and isinstance(error, TransientError)):
            return False
        before, self._serial = self._serial, self._cutover_serial()
        return self._serial != before

    def _cutover_serial(self) -> int:
        """A cutover changes its record before it ends the writers' connections and takes their claims."""
        forward = self._move.name.removesuffix(REVERSE_SUFFIX)
        return self._retry.call(lambda: load_cutover(self._move.store, forward)).serial

    def _update_outages(self, errors: _Errors, began: float, *, has_ended: bool) -> None:
        now = self._runtime.clock.now()
        for key in self._outages.keys() - errors.keys():
            if has_ended or key is None:
                del self._outages[key]
        self._skipped &= self._outages.keys()
        for key, error in errors.items():
            old, work_done = self._outages.get(key), self._report.work_done(key)
            if old and old.error is error:
                continue  # The target was skipped, and not tried.
            if not old or old.work_done != work_done or (self._follows and now - began > _RECOVERED_SECONDS):
                self._outages[key] = _Outage(error, now, work_done)
            else:
                self._outages[key] = _Outage(error, old.since, work_done, old.failures + 1, began - old.since)

    def _may_pass(self, target: str | None) -> bool:
        outage, timeout = self._outages[target], self._retry.timeout
        if target not in self._known:
            timeout = min(timeout, self._runtime.tuning.first_contact_seconds)
        return isinstance(outage.error, TransientError | LeaseError) and outage.lasted < timeout

    def _outcomes(self, errors: _Errors) -> list[Outcome]:
        """One for each flow in the scope, with those that a fault kept the work from reaching."""
        catalog, report = self._move.catalog(), self._report
        for name, spec in catalog.planned.items():
            for target in spec.targets_in(self._scope, self._source):
                error, outcome = errors.get(target) or errors.get(None), report.outcome(name, target)
                if blocked := catalog.entries[name].blocked:
                    report.conclude(name, target, Blocked(blocked))
                elif error and (outcome.has_work_left or self._follows):
                    report.block(name, target, error)
                else:
                    report.conclude(name, target, outcome.action)
                    if self._move.workflow.mode != "stream" and outcome.is_done:
                        # No catch-up will come to clear the error of a run that could not reach a server.
                        report.update(name, target, error=None)
        report.save(now=True)
        return [outcome for outcome in report.outcomes() if outcome.table in catalog.planned]
