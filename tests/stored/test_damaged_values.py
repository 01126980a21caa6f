import pytest

from shardferry.errors import ServerError
from shardferry.model.stored import from_stored
from shardferry.state import StreamStatus
from shardferry.state.cutovers import Cutover

STATUS = {"table": "t", "source": "-", "target": "-"}


@pytest.mark.parametrize(
    ("data", "named"),
    [(STATUS | {"rows": None}, "rows"), (STATUS | {"later": 1}, "later"), ({"table": "t"}, "source")],
)
def test_a_damaged_or_newer_value_is_refused_by_its_field(data, named):
    with pytest.raises(ServerError, match=f"a stored StreamStatus record cannot be read \\({named}: "):
        from_stored(StreamStatus, data)


def test_an_empty_cutover_record_does_not_read_as_not_switched():
    with pytest.raises(ServerError, match="lacks handover, sources, targets"):
        Cutover.from_json({})
