import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardferry.errors import SpanError
from shardferry.sharding import KeyRange
from shardferry.spans import Span
from shardferry.spans.keys import keyrange_in, parse_span, pieces, table_span, workflow_span

NAMES = st.text(st.sampled_from("\x00\x01\x02a/% \né\xff\ud800\U0001f600"), max_size=3)
IDS = st.lists(st.sampled_from([0, 1, 2, 0x80, 0xFF]), max_size=3).map(lambda values: bytes(values).rstrip(b"\x00"))
KEYRANGES = st.tuples(IDS, IDS).filter(lambda ids: not ids[1] or ids[0] < ids[1]).map(lambda ids: KeyRange(*ids))


@given(st.lists(st.tuples(NAMES, NAMES, IDS), min_size=2, max_size=6))
def test_keys_sort_as_their_pieces_and_stay_in_their_table(rows):
    spans = {row: table_span(row[0], row[1], KeyRange(row[2], b"")) for row in rows}
    assert sorted(spans, key=spans.get) == sorted(spans)
    for (workflow, table, _), span in spans.items():
        for other in rows:
            assert workflow_span(other[0]).overlaps(span) == (other[0] == workflow)
            assert table_span(*other[:2]).overlaps(span) == (other[:2] == (workflow, table))


@given(NAMES, NAMES, KEYRANGES, KEYRANGES)
def test_a_span_gives_back_its_pieces(workflow, table, keyrange, other):
    span = table_span(workflow, table, keyrange)
    assert pieces(span) == (workflow, table, keyrange)
    assert str(span).isprintable()
    assert parse_span(str(span)) == span
    assert parse_span(str(workflow_span(workflow))) == workflow_span(workflow)
    assert span.overlaps(table_span(workflow, table, other)) == keyrange.intersects(other)
    assert keyrange_in(span, workflow, table) == keyrange
    assert keyrange_in(span, workflow, table + "\x00") is None
    assert keyrange_in(workflow_span(workflow), workflow, table) == KeyRange()


def test_spans_print_readably():
    orders, users = table_span("reshard", "orders", KeyRange.parse("80-c0")), table_span("reshard", "users")
    assert str(orders) == "/reshard/orders/80-c0"
    assert str(table_span("é", "a/b\x00%")) == "/é/a%2Fb%00%25/-"
    assert str(workflow_span("reshard")) == "/reshard"
    assert str(Span(orders.start, users.end)) == "[/reshard/orders/80, end of /reshard/users)"
    assert str(Span(b"a", b"\xff")) == r"['a', '\xff')"
    assert pieces(Span(orders.start, users.end)) is None
    assert parse_span("/reshard/users") == users


def test_a_sliver_of_trailing_zeros_is_not_taken_for_the_whole_table():
    start = table_span("w", "t").start
    assert keyrange_in(Span(start, start + b"\x00"), "w", "t") is None


@pytest.mark.parametrize("text", ["", "reshard/orders", "/a/b/zz", "/a/b/c0-80", "/a/b/-/c", "/%ff/b"])
def test_bad_text_is_refused(text):
    with pytest.raises(SpanError, match="is not a span"):
        parse_span(text)


@pytest.mark.parametrize(
    "bounds", [(b"a", b"a"), (b"b", b"a"), (b"a", b""), ("a", "b"), (table_span("w", "t").start, b"")]
)
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(SpanError):
        Span(*bounds)
