import json

import pytest

from shardferry.errors import SpanError
from shardferry.spans import SpanConfig


def test_json_round_trip_has_one_spelling():
    config = SpanConfig(paused=True, max_rows_per_second=5e3, max_replica_lag_seconds=0.5)
    assert SpanConfig.from_json(config.to_json()) == config
    assert '"max_rows_per_second": 5000,' in json.dumps(config.to_json())


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("paused", "no"),
        ("paused", 1),
        ("max_rows_per_second", 0),
        ("max_rows_per_second", float("inf")),
        ("max_rows_per_second", True),
        ("chunk_bytes", 0),
        ("chunk_bytes", None),
        ("priority", 1.5),
        ("max_replica_lag_seconds", -1),
        ("max_replica_lag_seconds", float("nan")),
        ("max_threads_running", 0),
    ],
)
def test_bad_values_are_refused(field, value):
    with pytest.raises(SpanError, match=f"{field} must be"):
        SpanConfig(**{field: value})


def test_unknown_setting_gets_a_suggestion():
    with pytest.raises(SpanError, match="Did you mean paused"):
        SpanConfig.from_json({"pause": True})
