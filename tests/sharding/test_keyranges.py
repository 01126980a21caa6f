import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardferry.errors import ConfigError
from shardferry.sharding import KeyRange, check_coverage, even_ranges

# Few byte values, so that ids often fall on bounds and end in zeros.
ids = st.lists(st.sampled_from([0, 1, 0x80, 0xFF]), max_size=3).map(bytes)
bounds = st.tuples(ids, ids).filter(lambda pair: not any(pair[1]) or pair[0].rstrip(b"\0") < pair[1].rstrip(b"\0"))
ranges = bounds.map(lambda pair: KeyRange(*pair))


def number(id):
    return int.from_bytes(id.ljust(3, b"\0"))


@pytest.mark.parametrize(
    ("name", "printed"), [("0", "-"), ("-00", "-"), ("-A0", "-a0"), ("8000-", "80-"), ("0080-0100", "0080-0100")]
)
def test_names(name, printed):
    assert str(KeyRange.parse(name)) == printed


@pytest.mark.parametrize("name", ["", "80", "-8", "80-40", "80-8000", "g0-", "-40-80", "-80\n"])
def test_bad_names(name):
    with pytest.raises(ConfigError):
        KeyRange.parse(name)


@given(bounds, st.lists(ids | st.none()), st.sampled_from([pa.binary(), pa.large_binary()]))
def test_mask_and_contains_agree_with_arithmetic(pair, values, kind):
    keyrange, (start, end) = KeyRange(*pair), map(number, pair)
    expected = [id is not None and start <= number(id) < (end or 2**24) for id in values]
    assert keyrange.mask(pa.array(values, kind)).to_pylist() == expected
    assert [id is not None and keyrange.contains(id) for id in values] == expected


@given(ranges, ranges, ids)
def test_intersection_holds_the_ids_of_both(a, b, id):
    both = a.intersection(b)
    assert (both is not None and both.contains(id)) == (a.contains(id) and b.contains(id))
    assert a.covers(b) == (both == b)
    assert KeyRange.parse(str(a)) == a


@pytest.mark.parametrize("n", [1, 2, 3, 255, 256, 257, 1000])
def test_even_ranges_cover_everything(n):
    shards = {str(keyrange): keyrange for keyrange in even_ranges(n)}
    assert len(shards) == n
    check_coverage(shards)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("-40 80-", "gap at 40-80"),
        ("40-80 80-", "gap at -40"),
        ("-80", "gap at 80-"),
        ("-90 80-", "-90 and 80- overlap in 80-90"),
        ("- 40-50", "overlap in 40-50"),
        ("-80 -8000 80-", "overlap in -80"),
    ],
)
def test_gaps_and_overlaps_are_named(names, message):
    with pytest.raises(ConfigError, match=message):
        check_coverage({name: KeyRange.parse(name) for name in names.split()})
