import json
import stat

import jsonschema
import pytest
import yaml

from shardferry.config import load_config
from support.plans import plan_table

PASSWORDS = ["p@ss/w#rd%:", 'a"b\\n$c', "${", "sp ace'", "pä?ß="]


@pytest.fixture
def init(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The hosts here are made up. `test_init_rules.py` has the tests that connect.
    return lambda *arguments: cli(None, "init", "--offline", *arguments)


def shards(keyspace):
    return {shard.name: str(shard.primary) for shard in keyspace.shards}


def test_one_url_becomes_even_shards(init, tmp_path):
    sources = ["--source", "-80=mysql://app@a/shop", "--source", "80-=mysql://app@b/shop"]
    result = init(*sources, "--target", "mysql://app@db{n}/new", "--shards", "4", "--column", "customer_id")
    assert (result.code, result.err) == (0, "")
    workflow = load_config().workflow("move")
    names = ["-40", "40-80", "80-c0", "c0-"]
    assert shards(workflow.target) == {name: f"mysql://app@db{n}:3306/new" for n, name in enumerate(names)}
    assert [str(shard.keyrange) for shard in workflow.source.shards] == ["-80", "80-"]
    text = (tmp_path / "shardferry.yaml").read_text()
    assert len(text.splitlines()) < 35
    jsonschema.validate(yaml.safe_load(text), json.loads((tmp_path / text.split("$schema=")[1].split()[0]).read_text()))
    assert not (tmp_path / ".env").exists()


def test_sources_without_names_are_never_taken_for_ranges(init):
    sources = ["--source", "mysql://app@a/shop", "--source", "mysql://app@b/shop"]
    assert (
        init(*sources, "--target", "mysql://app@c/new?ssl_mode=required", "--shards", "2", "--column", "on").code == 0
    )
    workflow = load_config().workflow("move")
    assert [shard.keyrange for shard in workflow.source.shards] == [None, None]
    assert [shard.primary.database for shard in workflow.target.shards] == ["new_0", "new_1"]


def test_modulo_4_to_modulo_8_is_pruned(init, tmp_path):
    sources = [f"--source=mysql://app:pw@old{n}/app" for n in range(4)]
    result = init(*sources, "--target=mysql://app:pw@new{n}/app", "--shards=8", "--column=user_id", "--vindex=mod")
    assert (result.code, result.err) == (0, "")
    assert "Review 1 line marked `guess`" in result.out
    written = yaml.safe_load((tmp_path / "shardferry.yaml").read_text())
    jsonschema.validate(written, json.loads((tmp_path / "shardferry.schema.json").read_text()))
    source, target = written["keyspaces"].values()
    assert source["shards"]["shard3"] == {"url": "mysql://app:${SOURCE_PASSWORD}@old3/app", "owns": 3}
    assert target["shards"]["db5"] == {"url": "mysql://app:${TARGET_PASSWORD}@new5/app", "owns": 5}
    workflow = load_config().workflow("move")
    streams = plan_table(workflow.source, workflow.target, "users", {"user_id": "bigint"}).streams
    assert [(stream.source, stream.target) for stream in streams] == [
        *[("shard0", "db0"), ("shard0", "db4"), ("shard1", "db1"), ("shard1", "db5")],
        *[("shard2", "db2"), ("shard2", "db6"), ("shard3", "db3"), ("shard3", "db7")],
    ]


@pytest.mark.parametrize(
    ("vindex", "params", "guesses"), [("crc32", {"count": 2}, 0), ("java_hash", {"count": 2, "type": "long"}, 1)]
)
def test_named_targets_own_buckets_in_their_order(init, tmp_path, vindex, params, guesses):
    targets = ["--target=west=mysql://app@b/x", "--target=east=mysql://app@c/x"]
    assert init("--source=mysql://app@a/x", *targets, "--column=id", "--vindex", vindex).code == 0
    text = (tmp_path / "shardferry.yaml").read_text()
    assert yaml.safe_load(text)["keyspaces"]["target"] == {
        "shards": {"west": {"url": "mysql://app@b/x", "owns": 0}, "east": {"url": "mysql://app@c/x", "owns": 1}},
        "sharding": {"*": {"vindex": vindex, "column": "id", "params": params}},
    }
    assert text.count("# guess: ") == guesses


@pytest.mark.parametrize("password", PASSWORDS)
def test_passwords_go_to_the_env_file(init, tmp_path, password):
    result = init("--source", f"mysql://app:{password}@a/shop", "--target", "mysql://app:other%40@b/shop")
    assert result.code == 0
    workflow = load_config().workflow("move")
    assert [keyspace.shards[0].primary.password for keyspace in (workflow.source, workflow.target)] == [
        password,
        "other@",
    ]
    assert "app:${SOURCE_PASSWORD}@a" in (tmp_path / "shardferry.yaml").read_text()
    assert password not in result.out + result.err
    assert stat.S_IMODE((tmp_path / ".env").stat().st_mode) == 0o600


def test_a_password_among_the_options_goes_there_too(init, tmp_path):
    assert init("--source", "postgresql://app@a/shop?sslpassword=hunter2%26+", "--lake", "lake").code == 0
    assert "hunter2" not in (tmp_path / "shardferry.yaml").read_text()
    assert load_config().workflow("move").source.shards[0].primary.options["sslpassword"] == "hunter2&+"


def test_variables_that_exist_are_left_as_they_are(init, tmp_path):
    (tmp_path / ".env").write_text("SOURCE_PASSWORD=mine\nOWN=kept")
    assert init("--source", "mysql://app:new@a/x", "--source", "mysql://app:${OWN}@b/x", "--lake", "my lake").code == 0
    workflow = load_config().workflow("move")
    assert [shard.primary.password for shard in workflow.source.shards] == ["new", "kept"]
    assert workflow.target.lake == str(tmp_path / "my lake") and workflow.lake_deletion_vectors
    assert (tmp_path / ".env").read_text().startswith("SOURCE_PASSWORD=mine\nOWN=kept\n")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "needs one target"),
        (["--target", "mysql://u:hunter2@b/x", "--shards", "2"], "--column"),
        (["--target", "mysql://u:hunter2@b"], "name of one database"),
        (["--target", "u:hunter2@b/x"], "URL"),
        (["--target", "mysql://u@a/x"], "the same database"),
        (["--target", "-40=mysql://u@b/x", "--target", "80-=mysql://u@c/x", "--column", "id"], "40-80"),
        (["--target", "mysql://u@b/x", "--shards", "2", "--column", "id", "--vindex", "hsah"], "Did you mean"),
        (["mysql://u:hunter2@b/x", "--lake", "lake"], "before each URL"),
        (["--target", "mysql://u:hunter2@b{n}/x", "--column", "id"], "--shards"),
        (["--target", "mysql://u@b/x", "--shards", "2", "--column", "id", "--vindex", "identity"], "under `owns`"),
        (["--lake", "lake", "--workflow", "a b"], "cannot name a workflow"),
    ],
)
def test_a_mistake_writes_nothing(init, tmp_path, arguments, said):
    result = init("--source", "mysql://u:hunter2@a/x", *arguments)
    assert result.code == 2
    assert said in result.err
    assert "hunter2" not in result.err
    assert not [*tmp_path.iterdir()]


def test_a_config_is_never_overwritten(init, tmp_path):
    (tmp_path / "shardferry.yaml").write_text("mine")
    assert init("--source", "mysql://u@a/x", "--lake", "lake").code == 2
    assert (tmp_path / "shardferry.yaml").read_text() == "mine"
