import json
from urllib.parse import quote

import pytest
from sqlalchemy.engine import make_url

from shardferry.errors import ConfigError

PASSWORDS = ["p@ss", "a/b", "a#b", "100%", "%zz%cd", "a:b", "@/#%:?", "a?b=c@d/e", "pä ss", "[x]"]


@pytest.fixture
def endpoint(load):
    return lambda url: load(json.dumps({"keyspaces": {"k": {"url": url}}})).keyspaces["k"].shards[0].primary


@pytest.mark.parametrize("password", PASSWORDS)
def test_passwords_work_plain_or_escaped(endpoint, password):
    for written in (password, quote(password, safe="")):
        found = endpoint(f"mysql://app:{written}@db:3307/shop")
        assert (found.password, str(found)) == (password, "mysql://app@db:3307/shop")


@pytest.mark.parametrize("password", [*PASSWORDS, "%40", "${OTHER}", "?ssl_ca=x", " a\nb: c ", ""])
def test_passwords_from_variables_are_data(load, monkeypatch, password):
    monkeypatch.setenv("PW", password)
    config = load("""
        state: postgresql://app:${PW}@pg/state?sslmode=require
        keyspaces:
          k:
            url: mysql://app:${PW}@db/shop
    """)
    found, state = config.keyspaces["k"].shards[0].primary, make_url(config.state_url)
    assert (found.password, str(found)) == (password, "mysql://app@db:3306/shop")
    assert (state.drivername, state.password or "", state.host) == ("postgresql+psycopg2", password, "pg")
    assert state.query == {"sslmode": "require"}


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("${V}", "mysql://app:p%40ss@db:1/shop\n"),
        ("${V}/shop", "mysql://app:p@ss@db:1"),
        ("mysql://${V}@db:1/shop", "app:p@ss"),
        ("mysql://app:p@ss@${V}/shop", "db:1"),
        ("mysql://app:p@ss@db:${V}/shop", "1"),
    ],
)
def test_a_variable_may_hold_any_part(endpoint, monkeypatch, template, value):
    monkeypatch.setenv("V", value)
    assert endpoint(template) == endpoint("mysql://app:p%40ss@db:1/shop")


def test_ipv6_and_sockets(endpoint):
    assert str(endpoint("mysql://app@[2001:DB8:0::1]:3307/shop")) == "mysql://app@[2001:db8::1]:3307/shop"
    for url in ("mysql://app@/shop", "mysql://app:p@ss@localhost/shop"):
        found = endpoint(f"{url}?unix_socket=/run/mysql@a.sock")
        assert (found.socket, found.database, found.options) == ("/run/mysql@a.sock", "shop", {})


def test_options(endpoint, tmp_path):
    found = endpoint("mysql://app@db/shop?ssl-mode=VERIFY_CA&ssl_ca=tls/ca.pem&read_timeout=60&charset=latin1")
    assert found.options == {"ssl_mode": "verify_ca", "ssl_ca": f"{tmp_path}/tls/ca.pem", "read_timeout": "60"}


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("app:hunter2@db/shop", "does not start with mysql://"),
        ("mysql://app:hunter2/shop", "host or port"),
        ("mysql://app:hunter2@db:99999/shop", "host or port"),
        ("mysql://app:hunter2@::1/shop", "brackets"),
        ("mysql://app:hunter2@[db]/shop", "not an IPv6"),
        ("mysql://app:hunter2@db", "one database"),
        ("mysql://app:hunter2@/shop", "no host"),
        ("mysql://app:hunter2@db/caf%e9", "not UTF-8.*%25"),
        ("mysql://app@db/shop?password=hunter2", "unknown URL option 'password'"),
        ("mysql://app:hunter2@db/shop?sslmode=required", "Did you mean 'ssl_mode'"),
        ("mysql://app:hunter2@db/shop?ssl_mode=require", "Did you mean 'required'"),
        ("mysql://app:hunter2@db/shop?read_timeout=1m", "seconds"),
        ("mysql://app:hunter2@db/shop?ssl_key=k.pem", "without ssl_cert"),
    ],
)
def test_bad_urls(endpoint, url, message):
    with pytest.raises(ConfigError, match=message) as caught:
        endpoint(url)
    assert "hunter2" not in str(caught.value).partition("shardferry.yaml")[2]  # the folder is named after the URL


def test_sqlite_paths(load, sample, tmp_path):
    for written, path in {"my state.db": f"{tmp_path}/my state.db", "/var/state.db": "/var/state.db"}.items():
        assert make_url(load(f"{sample}state: sqlite:///{written}").state_url).database == path


def test_no_repr_shows_a_secret(load, sample):
    config = load(f"{sample}state: postgres://app:hunter2@pg/state\ndagster: {{headers: {{Token: hunter2}}}}")
    assert config.dagster.headers == {"Token": "hunter2"}
    assert "hunter2" not in repr(config)
