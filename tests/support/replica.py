"""Replication between two test servers, and the housekeeping of a binlog."""

from support.cluster import wait_for


def admin(server, *statements):
    """Runs them on a connection of their own, and returns the last one's rows."""
    with server.connect() as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return [*cursor.fetchall()]


def executed(server):
    return admin(server, "SELECT @@global.gtid_executed")[0][0]


def replicate(replica, primary):
    """From the primary's present on: the replica does not get the databases that were made before."""
    admin(
        replica,
        "STOP REPLICA",
        "RESET REPLICA ALL",
        "RESET BINARY LOGS AND GTIDS",
        f"SET GLOBAL gtid_purged = '{executed(primary)}'",
        f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {primary.port},"
        " SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1",
        "START REPLICA",
    )


def await_replica(replica, primary):
    assert admin(replica, f"SELECT WAIT_FOR_EXECUTED_GTID_SET('{executed(primary)}', 60)") == [(0,)]


def rotate(server):
    """Starts a new binlog file, and returns its name."""
    return admin(server, "FLUSH BINARY LOGS", "SHOW BINARY LOG STATUS")[0][0]


def purge(server, up_to=None):
    """Drops the binlog files before this one, or all. The server keeps a file while it is being read."""
    up_to = up_to or rotate(server)
    wait_for(lambda: admin(server, f"PURGE BINARY LOGS TO '{up_to}'", "SHOW BINARY LOGS")[0][0] == up_to)
