import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardferry.errors import ConfigError

LAST = "    target: new\n"
RULE = "{vindex: hash, column: customer_id}"
URL = "mysql://app:hunter2@db1/shop"


def added(line, message):
    return LAST, f"{LAST}    {line}\n", 14, message


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        added("source: new", "duplicate key 'source', first written on line 12"),
        added("shedule: null", "unknown key 'shedule'. Did you mean 'schedule'"),
        added("tables: {includ: [a]}", "Did you mean 'include'"),
        added("mode: streaming", "'stream' or 'snapshot'"),
        added("parallelism: 0", "greater than or equal to 1"),
        added("parallelism: hunter2", "whole number"),
        added("max_keyless_bytes: lots", "4MiB"),
        added("schedule: every minute", "five cron fields"),
        added("schedule: 0 24 * * *", "hour"),
        added("schedule: 0 0 30 2 *", "never comes"),
        added("schedule: * * * * *", "quotes"),
        added("tables: {ignore: [*_tmp]}", "quotes"),
        added("tables: {ignore: [%_tmp]}", "quotes"),
        added("tables: {ignore: [a.b.c]}", "not a table pattern"),
        added("tables: [null]", "quotes"),
        added("row_filters: {'t*': null}", "exact name"),
        added("row_filters: {t: {}}", "filter is empty"),
        added("row_filters: {t: ''}", "at least 1 character"),
        added("row_filters: {t: a\xa0> 1}", "plain spaces"),
        added("computed_columns: {t: {email: SHA2(email, 256)}}", "cut an expression short.*double quotes"),
        added("computed_columns: {t: {email: CONCAT(email, 'hunter2', n)}}", "cut an expression short"),
        added("computed_columns: {t: {email: SHA2(CONCAT('hunter2', email), 256)}}", "cut an expression short"),
        added("computed_columns: {t: {email: CONCAT(email, '${SALT}')}}", "quotes"),
        added("computed_columns: {t: {email: }}", "'email' must be"),
        added("computed_columns: {t: {email: ''}}", "at least 1 character"),
        added("computed_columns: {t: CONCAT('hunter2')}", "is taken for a table"),
        added("computed_columns: {t: {a: n, A: n}}", "are one column"),
        added("computed_columns: {t: {_source_shard: n}}", "itself adds"),
        added("computed_columns: {t: {a: n\xa0+ 1}}", "plain spaces"),
        added("mode:\xa0stream", "plain spaces"),
        (LAST, f"{LAST}```\n", 14, "Markdown"),
        added("spans: [{paused: maybe}]", "true or false"),
        added("spans: [{max_rows_per_second: 0}]", "greater than 0"),
        added("spans: [{max_rows_per_second: nan}]", "finite"),
        added("spans: [{chunk_bytes: 0}]", "greater than 0"),
        added("spans: [{keyrange: 80, paused: true}]", "not a keyrange"),
        added("spans: [{table: t}]", "sets nothing"),
        added("mode: !ENV X", "tag"),
        (LAST, "\ttarget: new\n", 13, "tab"),
        (LAST, "\xa0\xa0\xa0\xa0target: new\n", 13, "plain spaces"),
        (LAST, "    target: n\0ew\n", 13, "control character"),
        (LAST, "", 11, "'target' is missing"),
        (LAST, "    target: nwe\n", 13, "no keyspace is named 'nwe'"),
        (LAST, f"    target: {URL}\n", 13, "no keyspace is named"),
        (LAST, "    target: old\n", 13, "same database"),
        (LAST, f"{LAST}---\nstate: x\n", 14, "second document"),
        (LAST, f"{LAST}state: {URL}\n", 14, "neither a SQLite file"),
        (LAST, f"{LAST}state: 'sqlite:///:memory:'\n", 14, "neither a SQLite file"),
        (LAST, f"{LAST}dagster: {{url: 'http://me:hunter2@ui'}}\n", 14, "headers"),
        ("  move:", "  my move:", 11, "cannot name a workflow"),
        ("hunter2@db1", "${SF_UNSET}@db1", 3, "SF_UNSET is not set.*.env"),
        ("hunter2@db1", "hunter2${@db1", 3, "does not start a variable"),
        (URL, "{primary: mysql://app:${PW}@db1/shop}", 3, "put quotes around"),
        (URL, "{primary: mysql://app:x,hunter2@db1/shop}", 3, "unknown key"),
        (URL, f"{URL}: x", 3, "not valid YAML"),
        (f"url: {URL}", f"{{{URL}}}", 3, "unknown key"),
        (f"url: {URL}", f"{{url: '{URL}', lake: x}}", 2, "exactly one of"),
        (f"url: {URL}", "lake: x", 12, "only be a target"),
        ("80-:", "90-:", 5, "gap at 80-90"),
        ("80-:", "70-:", 5, "overlap in 70-80"),
        ("80-:", "eu:", 7, "not a keyrange"),
        ("db3", "DB2:3306", 7, "-80 and 80- are the same database"),
        (f'"*": {RULE}', "", 13, "sharded by hand"),
        ('"*":', "*:", 9, "quotes"),
        ("hash", "hsah", 9, "Did you mean 'hash'"),
        (RULE, "hash", 9, "`column` or `columns`"),
        (RULE, "{vindex: hash, columns: [a, b]}", 9, "one column, not 2"),
        (RULE, "{vindex: multicol, column: a, params: {colum_bytes: 1}}", 9, "Did you mean 'column_bytes'"),
        (RULE, f"{RULE}\n      '%': reference", 10, "same pattern"),
        (RULE, f"{RULE}\n    vschema: x.json", 10, "both"),
        (f'sharding:\n      "*": {RULE}', "vschema: gone.json", 8, "cannot read .*gone.json"),
    ],
)
def test_mistakes_get_a_line_a_cause_and_a_remedy_but_no_password(load, sample, tmp_path, old, new, line, message):
    assert old in sample
    with pytest.raises(ConfigError, match=message) as caught:
        load(sample.replace(old, new))
    error = caught.value
    assert error.cause.startswith(f"{tmp_path}/shardferry.yaml:{line}: ")
    assert error.remedy
    assert "hunter2" not in f"{error} {error!r}"
    assert error.__context__ is None and error.__cause__ is None


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"# nothing\n", "is empty"), (b"- a", "must be a mapping"), (b"\n# caf\xe9", ":2: .*UTF-8")],
)
def test_files_that_are_no_config(load, content, message):
    with pytest.raises(ConfigError, match=message):
        load(content)


def test_a_bad_line_in_the_env_file_is_named_and_not_shown(load, sample, tmp_path):
    (tmp_path / ".env").write_text('A=1\n\nB="hunter2\n')
    with pytest.raises(ConfigError, match=r"\.env:3: the line cannot be read") as caught:
        load(sample)
    assert "hunter2" not in str(caught.value)


def laughs(item):
    levels = "".join(f"x-{i + 1}: &a{i + 1} [{f'*a{i},' * 10}]\n" for i in range(9))
    return f"x-0: &a0 {item}\n{levels}keyspaces: *a9\n"


LIMITS = {
    "larger than 16 MiB": lambda: "#" * (16 * 2**20 + 1),
    "nested more than 32": lambda: "[" * 100_000,
    "expands to more than": lambda: laughs("a"),
    "32 MiB of text": lambda: laughs("a" * 100_000),
    "no anchor of that name": lambda: "keyspaces: &a [*a]",
    "4097 shards": lambda: "keyspaces: {k: {shards: {" + "".join(f"s{i}: u," for i in range(4097)) + "}}}",
    "at most 65536": lambda: (
        "keyspaces: {}\nworkflows: {w: {source: a, target: b, row_filters: {t: %s}}}" % ("x" * 65_537)
    ),
}


@pytest.mark.timeout(20)
@pytest.mark.parametrize("message", LIMITS)
def test_limits(load, message):
    with pytest.raises(ConfigError, match=message):
        load(LIMITS[message]())


@pytest.mark.slow
@given(data=st.data())
def test_no_edit_ends_in_a_traceback(load, sample, data):
    start = data.draw(st.integers(0, len(sample)))
    typed = data.draw(st.text("{}[]:,-*&!?|>'\"%@$~/\\ \n\ta0é", max_size=4))
    try:
        load((sample[:start] + typed + sample[start + data.draw(st.integers(0, 40)) :]).encode())
    except ConfigError as error:
        assert error.remedy
