"""What a request costs must depend on neither the size of the table nor, in round trips, its own."""

from shardferry.database import writing
from shardferry.spans import Span, SpanConfig, SpanEntry
from shardferry.spans.rows import BATCH


def entries(count):
    return [SpanEntry(Span(n.to_bytes(4), (n + 1).to_bytes(4)), SpanConfig()) for n in range(count)]


def nodes(plan):
    yield plan
    for child in plan.get("Plans", []):
        yield from nodes(child)


def test_statements_grow_only_by_the_batch(store, statements):
    def count(size):
        new = entries(size)
        spans = [entry.span for entry in new]
        statements.clear()
        store.update([], new)
        assert store.get(spans) == new
        store.update(spans, [])
        return len(statements)

    assert count(1) == count(300) == 3 + 2 + 3
    assert count(BATCH + 1) == 5 + 3 + 5


def test_no_statement_scans_the_table(store, engine, statements):
    stored = entries(2000)
    store.update([], stored)
    some = stored[500:1500:100]
    statements.clear()
    store.get([some[0].span])
    store.get([entry.span for entry in some])
    store.update([entry.span for entry in some], some)
    store.reconcile(some[0].span, lambda _: [])
    queries = [(sql, values) for sql, values in statements if "span_configurations" in sql and "INSERT" not in sql]
    assert len(queries) == 8

    with writing(engine) as connection:
        for sql, values in queries:
            if engine.dialect.name == "sqlite":
                steps = [step.detail for step in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", values)]
                reads = [step for step in steps if "stored" in step or "span_configurations" in step]
                assert reads
                assert all(step.startswith("SEARCH") and "PRIMARY KEY" in step for step in reads), steps
                assert all("start_key>? AND start_key<?" in step for step in reads if "stored" in step), steps
            else:
                preamble, _, query = sql.rpartition(";")
                explain = f"{preamble}; EXPLAIN (ANALYZE, FORMAT JSON) {query}"
                steps = list(nodes(connection.exec_driver_sql(explain, values).scalar_one()[0]["Plan"]))
                assert "Seq Scan" not in [step["Node Type"] for step in steps]
                probes = [step for step in steps if "Index Name" in step]
                assert probes
                assert all("Index Cond" in step for step in probes), steps
                assert all(step["Actual Rows"] + step.get("Rows Removed by Filter", 0) <= 30 for step in steps), steps
