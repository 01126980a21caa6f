"""The fence of a renamed target."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from shardferry.connectors.fence import NO_ROWS, Fence, FenceState, FilledTable, OtherFence, RowsByTable, SharedRows
from shardferry.connectors.marks import Mark
from shardferry.connectors.objects import SchemaObjects
from shardferry.connectors.renaming.values import Rename, Renaming, renamed_keys
from shardferry.model.objects import SchemaObject
from shardferry.model.renames import Renames
from shardferry.state.cutovers import Cutover


def renamed_state(state: FenceState, rename: Rename) -> FenceState:
    def fences(others: frozenset[OtherFence]) -> frozenset[OtherFence]:
        return frozenset(other._replace(table=rename(other.table)) for other in others)

    return state._replace(
        tables=frozenset(map(rename, state.tables)),
        guarded=frozenset(map(rename, state.guarded)),
        once_guarded=frozenset(map(rename, state.once_guarded)),
        other_fences=fences(state.other_fences),
        left_by_others=fences(state.left_by_others),
    )


class RenamedFence(Renaming):
    """The Fence protocol, over a shard whose tables have other names. No rebalance renames, so it is never shared."""

    def __init__(self, fence: Fence, renames: Renames) -> None:
        super().__init__(renames)
        self._fence, self.shard, self.is_shared = fence, fence.shard, fence.is_shared

    @property
    def shared_rows(self) -> SharedRows:
        return self._fence.shared_rows

    @property
    def objects(self) -> SchemaObjects:
        return self._fence.objects

    def require_fit(self) -> None:
        self._fence.require_fit()

    def install(
        self, tables: Collection[str], refusal: str | None, deadline: float, moving: RowsByTable = NO_ROWS
    ) -> None:
        self._fence.install(self._all_there(tables), refusal, deadline, renamed_keys(moving, self._there))

    def hold(self, refusal: str | None, deadline: float) -> None:
        self._fence.hold(refusal, deadline)

    def try_hold(self, refusal: str | None, seconds: float) -> bool:
        return self._fence.try_hold(refusal, seconds)

    def report_writers(self) -> str:
        return self._fence.report_writers()

    def commit_hold(self) -> None:
        self._fence.commit_hold()

    def let_go(self) -> None:
        self._fence.let_go()

    def is_closed(self) -> bool | None:
        return self._fence.is_closed()

    def state(self) -> FenceState:
        return renamed_state(self._fence.state(), self._back)

    def write_record(self, mark: Mark, target: str, cutover: Cutover) -> None:
        self._fence.write_record(mark, target, cutover)

    def unguarded(self, tables: Collection[str]) -> list[str]:
        return [*map(self._back, self._fence.unguarded(self._all_there(tables)))]

    def has_triggers(self) -> bool:
        return self._fence.has_triggers()

    def drop_own_triggers(self, deadline: float) -> None:
        self._fence.drop_own_triggers(deadline)

    def evict_writers(self) -> None:
        self._fence.evict_writers()

    def triggers(self, tables: Collection[str]) -> list[SchemaObject]:
        return [replace(each, table=self._back(each.table)) for each in self._fence.triggers(self._all_there(tables))]

    def trigger_stamps(self, tables: Collection[str]) -> set[tuple[str, ...]]:
        return self._fence.trigger_stamps(self._all_there(tables))

    def create_triggers(self, triggers: Sequence[SchemaObject], deadline: float) -> None:
        self._fence.create_triggers([replace(each, table=self._there(each.table)) for each in triggers], deadline)

    def drop_triggers(self, names: Collection[str], deadline: float) -> None:
        self._fence.drop_triggers(names, deadline)

    def counters(self, tables: Collection[str]) -> dict[str, int]:
        return renamed_keys(self._fence.counters(self._all_there(tables)), self._back)

    def raise_counter(self, table: str, next_id: int, deadline: float) -> None:
        self._fence.raise_counter(self._there(table), next_id, deadline)

    def id_series(self) -> tuple[int, int]:
        return self._fence.id_series()

    def existing(self, tables: Collection[str]) -> set[str]:
        return {*map(self._back, self._fence.existing(self._all_there(tables)))}

    def dependants(self, tables: Collection[str]) -> list[tuple[str, str]]:
        return [(child, self._back(parent)) for child, parent in self._fence.dependants(self._all_there(tables))]

    def filled_tables(self) -> dict[str, FilledTable]:
        return renamed_keys(self._fence.filled_tables(), self._back)

    def has_rows(self, table: str) -> bool:
        return self._fence.has_rows(self._there(table))

    def count_rejected(self, table: str, alias: str, conditions: Sequence[str], clock: float) -> int:
        return self._fence.count_rejected(self._there(table), alias, conditions, clock)

    def rename(self, table: str, name: str, deadline: float) -> None:
        self._fence.rename(self._there(table), self._there(name), deadline)

    def drop(self, table: str, deadline: float) -> None:
        self._fence.drop(self._there(table), deadline)

    def empty(self, table: str, deadline: float) -> None:
        self._fence.empty(self._there(table), deadline)

    def drop_marker(self, table: str, deadline: float) -> None:
        self._fence.drop_marker(self._there(table), deadline)

    def remove(self, deadline: float) -> None:
        self._fence.remove(deadline)

    def forget_tables(self, tables: Collection[str]) -> None:
        self._fence.forget_tables(self._all_there(tables))

    def close(self) -> None:
        self._fence.close()
