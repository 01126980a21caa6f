import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardferry.database import writing
from shardferry.errors import SpanError
from shardferry.spans.budget import RowBudget
from shardferry.spans.keys import table_span, workflow_span

ORDERS = table_span("move", "orders")


def test_the_bucket_is_shared_and_drains_at_the_rate(engine):
    one, two = RowBudget(engine), RowBudget(engine)
    assert one.take(ORDERS, 1000, 1) == 0
    assert 900 < two.take(ORDERS, 5000, 1) <= 1000
    assert 50 < two.take(ORDERS, 5000, 10) <= 100
    time.sleep(two.take(ORDERS, 0, 20_000) + 0.001)
    assert two.take(ORDERS, 300, 20_000) == 0
    # A lower rate holds from the next rows.
    time.sleep(300 / 20_000 + 0.001)
    assert one.take(ORDERS, 300, 1) == 0
    assert 200 < two.take(ORDERS, 1, 1) <= 300


def test_only_one_of_many_workers_may_take_rows(engine):
    with ThreadPoolExecutor(4) as pool:
        waits = list(pool.map(lambda _: RowBudget(engine).take(ORDERS, 1000, 1), range(8)))
    assert waits.count(0) == 1


def test_forget_clears_only_what_is_inside(engine):
    budget, elsewhere = RowBudget(engine), table_span("move2", "orders")
    assert budget.take(ORDERS, 1000, 1) == budget.take(elsewhere, 1000, 1) == 0
    budget.forget(workflow_span("move"))
    assert budget.take(ORDERS, 1, 1) == 0
    assert budget.take(elsewhere, 1, 1) > 0
    with pytest.raises(SpanError):
        budget.take(ORDERS, 1, 0)


def test_a_clock_set_back_does_not_stall_the_span(engine):
    budget = RowBudget(engine)
    budget.take(ORDERS, 10, 1000)
    with writing(engine) as connection:
        connection.exec_driver_sql("UPDATE span_budgets SET taken_at = taken_at + 3600")
    assert budget.take(ORDERS, 10, 1000) == pytest.approx(0.01)
    time.sleep(0.02)
    assert budget.take(ORDERS, 10, 1000) == 0
