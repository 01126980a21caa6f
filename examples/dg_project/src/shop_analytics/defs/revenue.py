import dagster as dg
import pandas as pd


@dg.asset(
    ins={"orders": dg.AssetIn(["raw", "orders"], metadata={"columns": ["status", "total"]})},
    automation_condition=dg.AutomationCondition.eager(),
)
def revenue_by_status(orders: pd.DataFrame) -> pd.DataFrame:
    return orders.groupby("status", as_index=False)["total"].sum()
