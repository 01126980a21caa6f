"""A server that requires TLS and a client certificate."""

import datetime
import ipaddress
from functools import partial
from urllib.parse import urlencode

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shardferry.local.mysqld import find_mysqld
from support.replica import admin
from support.servers import MySQLServer
from support.writers import fill_orders


def issue(folder, name, issuer=None):
    """Writes name.pem and name.key. Without an issuer, it is an authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(days=1)
    issuer_name, issuer_key = issuer or (subject, key)
    builder = x509.CertificateBuilder(issuer_name, subject, key.public_key(), x509.random_serial_number())
    certificate = (
        builder.not_valid_before(now - day)
        .not_valid_after(now + day)
        .add_extension(x509.BasicConstraints(issuer is None, None), True)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(issuer_key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
    (folder / f"{name}.locked").write_bytes(key.private_bytes(pem, form, serialization.BestAvailableEncryption(b"x")))
    return subject, key


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory):
    with MySQLServer(find_mysqld(), tmp_path_factory.mktemp("tls_server"), ["--tls-version=TLSv1.2,TLSv1.3"]) as server:
        yield server


@pytest.fixture
def cluster(cluster, tls_server):
    return partial(cluster, server=tls_server)


@pytest.fixture(scope="module")
def files(tls_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    authority = issue(folder, "ca")
    issue(folder, "server", authority)
    issue(folder, "client", authority)
    issue(folder, "stranger", issue(folder, "other_ca"))
    paths = {"ssl_ca": "ca.pem", "ssl_cert": "server.pem", "ssl_key": "server.key"}
    admin(tls_server, *(f"SET GLOBAL {name} = '{folder / file}'" for name, file in paths.items()))
    admin(tls_server, "ALTER INSTANCE RELOAD TLS")
    admin(tls_server, "CREATE USER IF NOT EXISTS tls IDENTIFIED BY 'secret' REQUIRE X509", "GRANT ALL ON *.* TO tls")
    return folder


def over_tls(c, files, host="127.0.0.1", **changes):
    options = {"ssl_mode": "verify_identity", "ssl_ca": "ca.pem", "ssl_cert": "client.pem", "ssl_key": "client.key"}
    query = urlencode({k: v if k == "ssl_mode" else files / v for k, v in (options | changes).items() if v})
    for keyspace in c.config["keyspaces"].values():
        for name, url in keyspace["shards"].items():
            keyspace["shards"][name] = f"{url.replace('root@127.0.0.1', f'tls:secret@{host}')}?{query}"


@pytest.mark.slow
def test_a_whole_move_runs_over_verified_tls(cluster, files, cli):
    c = cluster(1, 2)
    over_tls(c, files)
    fill_orders(c, 3000)
    c.sync()
    c.source.run("DELETE FROM orders WHERE id % 3 = 0")
    c.sync()
    c.assert_equal()
    assert cli(c, "verify").code == 0


@pytest.mark.slow
def test_a_plain_url_uses_tls_where_the_server_offers_it(cluster, tls_server, cli):
    admin(tls_server, "CREATE USER encrypted IDENTIFIED BY 'secret' REQUIRE SSL", "GRANT ALL ON *.* TO encrypted")
    c = cluster()
    for keyspace in c.config["keyspaces"].values():
        keyspace["shards"]["-"] = keyspace["shards"]["-"].replace("root@", "encrypted:secret@")
    fill_orders(c, 3000)
    c.sync()
    c.source.run("DELETE FROM orders WHERE id % 3 = 0")
    for command in (["run"], ["verify"], ["switch", "move", "--yes"], ["reverse", "move", "--yes"]):
        assert cli(c, *command).code == 0, command
    c.assert_equal()


def test_a_renewed_certificate_is_taken_up_without_a_restart(cluster, files, cli, tmp_path):
    c = cluster()
    over_tls(c, files, ssl_cert=tmp_path / "now.pem", ssl_key=tmp_path / "now.key")
    fill_orders(c, 1)
    for name, code in (("stranger", 1), ("client", 0)):
        for suffix in ("pem", "key"):
            (tmp_path / "next").symlink_to(files / f"{name}.{suffix}")
            (tmp_path / "next").replace(tmp_path / f"now.{suffix}")
        assert cli(c, "check").code == code


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"ssl_ca": "other_ca.pem"}, "ssl_ca"),
        ({"host": "localhost"}, "verify_ca"),
        ({"ssl_cert": None, "ssl_key": None}, "ssl_cert"),
        ({"ssl_cert": "stranger.pem", "ssl_key": "stranger.key"}, "ssl_cert"),
        ({"ssl_mode": "disabled"}, "ssl_cert"),
        ({"ssl_key": "stranger.key"}, "TLS files"),
        ({"ssl_key": "client.locked"}, "passphrase"),
        ({"ssl_ca": "absent.pem"}, "TLS files"),
    ],
)
def test_what_cannot_be_verified_is_refused_with_its_remedy(cluster, files, cli, changes, said):
    c = cluster()
    over_tls(c, files, **changes)
    fill_orders(c, 1)
    result = cli(c, "run")
    assert result.code != 0
    assert said in result.err
    assert c.target.count("orders") == 0
