import socket
import traceback

import pytest

from shardferry import database
from shardferry.database import open_engine, reading, writing
from shardferry.errors import ConfigError, ServerError, TransientError


@pytest.mark.parametrize(
    "url",
    ["", "state.db", "mysql://u:secret@h/d", "postgresql://u:secret@h:port/d", "postgresql://u:a@secret@h/d"],
)
def test_bad_urls_are_config_errors_without_the_password(url):
    with pytest.raises(ConfigError) as caught:
        open_engine(url)
    assert "secret" not in "".join(traceback.format_exception(caught.value))


def test_sqlite_makes_its_folder_and_uses_wal(tmp_path):
    with reading(open_engine(f"sqlite:///{tmp_path}/a/b/state.db")) as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar_one() == "wal"


def test_a_file_that_is_no_database_is_not_worth_a_retry(tmp_path):
    (tmp_path / "state.db").write_text("not a database" * 100)
    with pytest.raises(ServerError) as caught, reading(open_engine(f"sqlite:///{tmp_path}/state.db")):
        pass
    assert caught.type is ServerError


def test_a_failed_block_writes_nothing(engine):
    with pytest.raises(ServerError, match="missing") as caught, writing(engine) as connection:
        connection.exec_driver_sql("CREATE TABLE t (n int)")
        connection.exec_driver_sql("SELECT * FROM missing")
    assert caught.type is ServerError
    with writing(engine) as connection:
        connection.exec_driver_sql("CREATE TABLE t (n int)")


def test_a_reader_sees_one_state_and_holds_up_no_writer(engine):
    with writing(engine) as writer:
        writer.exec_driver_sql("CREATE TABLE t AS SELECT 1 AS n")
    with reading(engine) as reader:
        assert reader.exec_driver_sql("SELECT n FROM t").scalar_one() == 1
        with writing(engine) as writer:
            writer.exec_driver_sql("UPDATE t SET n = 2")
        assert reader.exec_driver_sql("SELECT n FROM t").scalar_one() == 1


def test_waiting_too_long_for_a_lock_is_transient(store_url, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)
    engine = open_engine(store_url)
    with writing(engine, "a"), pytest.raises(TransientError), writing(engine, "a"):
        pass
    engine.dispose()


def test_a_frozen_client_loses_its_lock(postgres_url, monkeypatch):
    engine = open_engine(postgres_url)
    with pytest.raises(TransientError), monkeypatch.context() as patch:
        patch.setattr(database, "IDLE_SECONDS", 0.1)
        with writing(engine, "a"):
            patch.undo()
            with writing(engine, "a") as connection:
                connection.exec_driver_sql("CREATE TABLE t AS SELECT 1 AS n")
    with reading(engine) as connection:
        assert connection.exec_driver_sql("SELECT n FROM t").scalar_one() == 1
    engine.dispose()


def test_a_server_that_is_down_is_transient_and_the_password_stays_hidden():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"postgresql://app:secret@127.0.0.1:{not_listening.getsockname()[1]}/state"
        with pytest.raises(TransientError) as caught, reading(open_engine(url)):
            pass
    assert "secret" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_database_is_not_worth_a_retry(postgres_port):
    engine = open_engine(f"postgresql://postgres@127.0.0.1:{postgres_port}/absent")
    with pytest.raises(ServerError, match="does not exist") as caught, reading(engine):
        pass
    assert caught.type is ServerError
