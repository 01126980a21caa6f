import json
from itertools import combinations, pairwise

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from shardferry.database import writing
from shardferry.errors import ConfigError, ServerError, SpanError
from shardferry.spans import Span, SpanConfig, SpanEntry, SpanStore
from shardferry.spans.keys import table_span, workflow_span
from shardferry.spans.settings import Codec

ALL = Span(b"", b"\xff\xff")


def span(start, end):
    return Span(start.encode(), end.encode())


def entry(start, end, label="A"):
    return SpanEntry(span(start, end), SpanConfig(priority=ord(label)))


def play(store, step):
    if step["op"] == "get":
        return store.get([span(*bounds) for bounds in step["spans"]])
    return store.update([span(*bounds) for bounds in step["delete"]], [entry(*row) for row in step["upsert"]])


def test_conformance_cases(engine, conformance):
    for number, steps in enumerate(json.loads((conformance / "span_cases.json").read_text())):
        store = SpanStore(engine, table=f"case_{number}")
        for step in steps:
            if step["expect"] == "error":
                before = store.get([ALL])
                with pytest.raises(SpanError):
                    play(store, step)
                assert store.get([ALL]) == before, step
            else:
                expected = None if step["expect"] == "ok" else [entry(*row) for row in step["expect"]]
                assert play(store, step) == expected, step


KEYS = [b"", b"\x00", b"\x00\x00", b"'", b"a", b"a\x00", b"b", b"\x80", b"\xff"]
SPANS = st.sampled_from([Span(*bounds) for bounds in combinations(KEYS, 2)])
CONFIGS = st.sampled_from([SpanConfig(), SpanConfig(paused=True), SpanConfig(max_rows_per_second=0.5)])
DISJOINT = st.sets(st.sampled_from(KEYS), min_size=2).flatmap(
    lambda keys: st.lists(st.sampled_from([Span(*bounds) for bounds in pairwise(sorted(keys))]), unique=True)
)
REQUESTS = DISJOINT | st.lists(SPANS, max_size=3)


def points(span):
    return {key for key in KEYS if span.start <= key < span.end}


def disjoint(spans):
    return not any(points(a) & points(b) for a, b in combinations(spans, 2))


def test_store_behaves_as_a_naive_model(store):
    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            store.reconcile(ALL, lambda _: [])
            self.model = {}

        @rule(data=st.data(), spans=REQUESTS, config=CONFIGS)
        def update(self, data, spans, config):
            stored = st.lists(st.sampled_from(sorted(self.model)), unique=True) if self.model else st.just([])
            deletes = data.draw(stored | st.lists(SPANS, max_size=2))
            upserts = [SpanEntry(target, config) for target in spans]
            after = {old: value for old, value in self.model.items() if old not in deletes}
            after |= dict.fromkeys(spans, config)
            if disjoint(deletes) and disjoint(spans) and set(deletes) <= set(self.model) and disjoint(after):
                store.update(deletes, upserts)
                self.model = after
            else:
                with pytest.raises(SpanError):
                    store.update(deletes, upserts)

        @rule(spans=REQUESTS)
        def get(self, spans):
            if disjoint(spans):
                found = [old for asked in spans for old in sorted(self.model) if points(old) & points(asked)]
                assert store.get(spans) == [SpanEntry(old, self.model[old]) for old in found]
            else:
                with pytest.raises(SpanError):
                    store.get(spans)

        @rule(bounds=SPANS, spans=DISJOINT, config=CONFIGS)
        def reconcile(self, bounds, spans, config):
            wanted = [SpanEntry(target, config) for target in spans if points(target) <= points(bounds)]
            expected = {key: value for old, value in self.model.items() for key in points(old) - points(bounds)}
            expected |= {key: config for new in wanted for key in points(new.span)}
            deleted, upserted = store.reconcile(bounds, lambda _: wanted)
            assert not set(deleted) & {new.span for new in upserted}
            assert all(self.model.get(new.span) != new.config for new in upserted)
            self.model = {old: value for old, value in self.model.items() if old not in deleted}
            self.model |= {new.span: new.config for new in upserted}
            assert {key: value for old, value in self.model.items() for key in points(old)} == expected
            assert store.reconcile(bounds, lambda _: wanted) == ([], [])

        @invariant()
        def agrees(self):
            assert store.get([ALL]) == [SpanEntry(old, self.model[old]) for old in sorted(self.model)]
            assert disjoint(self.model)

    run_state_machine_as_test(Machine, settings=settings(max_examples=12, stateful_step_count=20))


def test_refusals_name_the_spans(store):
    store.update([], [entry("a", "c")])
    with pytest.raises(SpanError, match=r"upsert \['b', 'd'\): it overlaps the stored span \['a', 'c'\)"):
        store.update([], [entry("b", "d")])
    with pytest.raises(SpanError, match="cannot delete /reshard/orders/-"):
        store.update([table_span("reshard", "orders")], [])
    with pytest.raises(SpanError, match="not a Span"):
        store.get([(b"a", b"b")])
    with pytest.raises(SpanError, match="must be a SpanConfig"):
        store.update([], [SpanEntry(span("x", "y"), {"paused": True})])


def test_scoped_handle_keeps_to_its_workflow(store):
    own, other = (SpanEntry(table_span(workflow, "t"), SpanConfig()) for workflow in ("move", "move2"))
    store.update([], [other])
    with store.scoped("move") as handle:
        handle.update([], [own])
        assert handle.get([workflow_span("move")]) == [own]
        for trespass in (
            lambda: handle.get([other.span]),
            lambda: handle.get([ALL]),
            lambda: handle.update([other.span], []),
            lambda: handle.update([own.span], [other]),
            lambda: handle.reconcile(other.span, lambda _: []),
            lambda: handle.reconcile(own.span, lambda _: [other]),
            lambda: handle.scoped("move2"),
        ):
            with pytest.raises(SpanError, match="reaches outside /move"):
                trespass()
    assert store.get([ALL]) == [own, other]


def test_scoped_handle_neither_shows_nor_splits_an_entry_that_crosses_workflows(store):
    store.update([], [SpanEntry(ALL, SpanConfig())])
    assert store.scoped("move").get([workflow_span("move")]) == []
    with pytest.raises(SpanError, match="reaches outside"):
        store.scoped("move").reconcile(workflow_span("move"), lambda _: [])


def test_reconcile_makes_the_smallest_update(store):
    store.update([], [entry("a", "b"), entry("b", "c"), entry("c", "e"), entry("e", "f"), entry("x", "y")])
    wanted = [entry("a", "b"), entry("b", "c", "B"), entry("c", "d"), entry("d", "e", "B")]
    assert store.reconcile(span("a", "m"), lambda _: wanted) == ([span("c", "e"), span("e", "f")], wanted[1:])
    assert store.get([ALL]) == [*wanted, entry("x", "y")]


def test_reconcile_only_reads_when_nothing_differs(store, statements):
    store.update([], [entry("a", "b")])
    statements.clear()
    assert store.reconcile(ALL, lambda _: [entry("a", "b")]) == ([], [])
    assert not [sql for sql, _ in statements for word in ("IMMEDIATE", "advisory", "INSERT", "DELETE") if word in sql]


def test_slow_reconciler_does_not_put_back_stale_settings(store, engine):
    with writing(engine) as connection:
        connection.exec_driver_sql("CREATE TABLE choice AS SELECT 'A' AS label")

    def current(connection):
        return [entry("a", "b", connection.exec_driver_sql("SELECT label FROM choice").scalar_one())]

    def overtaken(connection):
        wanted = current(connection)
        if wanted == [entry("a", "b", "A")]:
            with writing(engine) as operator:
                operator.exec_driver_sql("UPDATE choice SET label = 'B'")
            store.reconcile(ALL, current)
        return wanted

    assert store.reconcile(ALL, overtaken) == ([], [])
    assert store.get([ALL]) == [entry("a", "b", "B")]


def test_other_values_in_another_table_and_unreadable_text(store_url, store, engine):
    text = Codec(str, str)
    with SpanStore.open(store_url, table="order", codec=text) as routes:
        routes.update([], [SpanEntry(span("a", "b"), "100% customer")])
        assert routes.get([ALL]) == [SpanEntry(span("a", "b"), "100% customer")]
    assert store.get([ALL]) == []

    SpanStore(engine, codec=text).update([], [SpanEntry(span("a", "b"), "{")])
    with pytest.raises(ServerError, match="cannot be read"):
        store.get([ALL])
    store.reconcile(ALL, lambda _: [entry("a", "b")])
    assert store.get([ALL]) == [entry("a", "b")]


@pytest.mark.parametrize("name", ["", 'a"b', "a b", "x" * 64])
def test_odd_table_names_are_refused(name):
    with pytest.raises(ConfigError, match="cannot name a table"):
        SpanStore.open("sqlite://", table=name)
