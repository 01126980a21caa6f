"""What earlier releases left in Dagster's database and in the sensor state."""

from sqlalchemy import select

from shardferry.assets.layout import AssetLayout, TableGroup
from shardferry.database import reading
from shardferry.model.flow import Stream
from shardferry.state import ControlStore, tables
from shardferry.state.sensor_state import Launch, Reload, SensorState


def test_the_asset_layout_keeps_its_text():
    text = (
        '[[[[["-80", "-"]], ["orders", "users"], ""], [[["80-", "-"]], ["log"], "_1a"]], [["-80", "-"], ["80-", "-"]]]'
    )
    left, right = Stream("-80", "-"), Stream("80-", "-")
    groups = TableGroup((left,), ("orders", "users")), TableGroup((right,), ("log",), "_1a")
    assert AssetLayout.from_json(text) == AssetLayout(groups, (left, right))
    assert AssetLayout(groups, (left, right)).to_json() == text


def test_launches_and_reloads_keep_their_stored_names(tmp_path):
    launches, reload = {("orders", "-_to_-"): Launch("7", 2, 1.5)}, Reload("abc", 2.0)
    with ControlStore(f"sqlite:///{tmp_path}/state.db") as store:
        state = SensorState(store, "move", "")
        state.save_launches(launches)
        state.save_reload(reload)
        with reading(store.engine) as connection:
            stored = {(row.kind, row.name): row.value for row in connection.execute(select(tables.sensor_state))}
        assert stored == {
            ("launch", '["orders", "-_to_-"]'): {"version": "7", "attempts": 2, "at": 1.5},
            ("reload", ""): {"digest": "abc", "at": 2.0, "problem": None},
        }
        assert (state.launches(), state.reload()) == (launches, reload)
