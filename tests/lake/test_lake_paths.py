"""A lake works at a path with odd characters, or `check` and `run` say that it cannot, before anything is written."""

import pytest
from pyarrow import fs

from shardferry.lake import read_table
from support import release
from support.s3 import local_s3
from support.verifying import run_verify

soak = pytest.mark.soak


@pytest.fixture(scope="module")
def s3_environment(tmp_path_factory):
    with local_s3(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def s3(s3_environment, monkeypatch):
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    keys = {"access_key": s3_environment["AWS_ACCESS_KEY_ID"], "secret_key": s3_environment["AWS_SECRET_ACCESS_KEY"]}
    return fs.S3FileSystem(**keys, region="us-east-1", endpoint_override=s3_environment["AWS_ENDPOINT_URL"])


def with_tables(c, names=("one", "é two")):
    for number, name in enumerate(names):
        c.source.run(f"CREATE TABLE `{name}` (id INT PRIMARY KEY)", f"INSERT INTO `{name}` VALUES ({number})")
    return c


def ids(c, table):
    return sorted(read_table("move", table, config=c.path, where="id >= 0")["id"].to_pylist())


def assert_works(c, cli):
    assert cli(with_tables(c), "check").code == 0
    c.sync()
    c.source.run("INSERT INTO one VALUES (5), (6), (7)")
    c.sync()
    c.workflow["lake_deletion_vectors"] = True
    c.source.run("DELETE FROM one WHERE id = 6")
    c.sync()
    assert ids(c, "one") == [0, 5, 7]
    assert cli(c, "compact", "move").code == 0
    assert (ids(c, "one"), ids(c, "é two")) == ([0, 5, 7], [1])
    run_verify(c, passes=True)


def files_under(s3, prefix):
    return [info.path for info in s3.get_file_info(fs.FileSelector(prefix, recursive=True)) if info.is_file]


@pytest.mark.parametrize("name", ["a b#c?d é日 100% %zz", "a[b]", "a|b"])
def test_a_folder_is_named_as_it_is(lake, cli, tmp_path, name):
    assert_works(lake(lake=str(tmp_path / name)), cli)
    assert (tmp_path / name / "one" / "_delta_log").is_dir()


@pytest.mark.parametrize("name", ["a%20b", "feature%2Fx", "a\\b", "a\tb", "link"])
def test_a_folder_that_deltalake_would_misread_is_refused(lake, cli, tmp_path, name):
    real = tmp_path / ("to%41" if name == "link" else name)
    real.mkdir()
    (tmp_path / "link").symlink_to(real)
    c = with_tables(lake(lake=str(tmp_path / name / "lake")))
    for command in ("check", "run"):
        result = cli(c, command)
        assert result.code != 0 and "deltalake cannot read a table with" in result.out + result.err
    assert len(cli(c, "check", "--json").json["findings"]) == 1
    assert [*real.iterdir()] == []


def test_a_link_from_the_decoded_path_makes_an_escape_work(lake, cli, tmp_path):
    (tmp_path / "a%20b").mkdir()
    (tmp_path / "a b").symlink_to("a%20b")
    assert_works(lake(lake=str(tmp_path / "a%20b" / "lake")), cli)


@soak
@pytest.mark.parametrize(
    ("written", "key"),
    [("a b é", "a b é"), ("b%20c%23", "b c#"), ("100%", "100%"), ("c#d", "c#d"), ("d?e", "d?e"), ("e[f]|", "e[f]|")],
)
def test_an_s3_prefix(lake, cli, s3, written, key):
    assert_works(lake(lake=f"s3://lake/{written}"), cli)
    assert f"lake/{key}/one/_delta_log/{0:020}.json" in files_under(s3, "lake")


@soak
@pytest.mark.parametrize("written", ["a%2520b", "a%ffb", "a\\b"])
def test_an_s3_prefix_that_is_refused(lake, cli, s3, written):
    [finding] = cli(with_tables(lake(lake=f"s3://lake/{written}")), "check", "--json").json["findings"]
    assert finding["level"] == "error" and (
        "cannot read a table with" in finding["cause"] or "UTF-8" in finding["cause"]
    )


@soak
def test_a_table_that_the_last_release_wrote_before_a_hash_sign_is_not_left_behind(lake, cli, s3, tmp_path):
    if not release.has_commit(release.RELEASE):
        pytest.skip("the release is not in this checkout's git history")
    c = with_tables(lake(lake="s3://lake/old#1"), ["one"])
    assert c.start("run", env=release.install(release.RELEASE, tmp_path / "release"), cwd=c.folder).wait(300) == 0
    copies = c.copies("one")
    for command in ("check", "run"):
        result = cli(c, command)
        assert result.code != 0 and "there is a Delta table at s3://lake/old," in result.out + result.err
    for path in files_under(s3, "lake/old"):
        with s3.open_input_stream(path) as old, s3.open_output_stream(path.replace("/old/", "/old#1/one/")) as new:
            new.write(old.read())
        s3.delete_file(path)
    c.source.run("INSERT INTO one VALUES (5)")
    c.sync()
    assert (ids(c, "one"), c.copies("one")) == ([0, 5], copies)
