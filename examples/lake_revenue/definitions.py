"""A report that refreshes whenever the lake's orders change.

Set COMMERCE_0_URL and COMMERCE_1_URL to two MySQL databases that have `orders (order_id, status, total)`. Then, in
this folder:

    shardferry start to_lake
    dagster dev -f definitions.py
"""

from pathlib import Path

import dagster as dg
import pandas as pd

from shardferry.pipelines import build_definitions

When = dg.AutomationCondition
# `eager()` alone overlooks a change that comes within one tick of its own last request. This compares their times.
_overlooked = When.any_deps_match(When.newly_updated()).since(When.newly_requested())
WHEN_CHANGED = When.eager() | (
    _overlooked & ~When.in_progress() & ~When.any_deps_missing() & ~When.any_deps_in_progress()
)


@dg.asset(
    ins={"orders": dg.AssetIn(["to_lake", "orders"], metadata={"columns": ["status", "total"]})},
    automation_condition=WHEN_CHANGED,
)
def revenue_by_status(orders: pd.DataFrame) -> pd.DataFrame:
    return orders.groupby("status", as_index=False)["total"].sum()


# Dagster's default sensor for automation conditions is off until someone turns it on.
refresh = dg.AutomationConditionSensorDefinition(
    "refresh_reports", target=[revenue_by_status], default_status=dg.DefaultSensorStatus.RUNNING
)

defs = dg.Definitions.merge(
    dg.Definitions(assets=[revenue_by_status], sensors=[refresh]),
    build_definitions(Path(__file__).with_name("shardferry.yaml")),
)
