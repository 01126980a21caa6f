"""The table that the benchmarks move: two BIGINTs, ENUM, DECIMAL, INT, two VARCHARs, DATETIME(6), one index."""

from shardferry.local.mysqld import LocalMySQL

_BATCH = 100_000


def fill(server: LocalMySQL, database: str, rows: int) -> None:
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {database}")
        cursor.execute(f"USE {database}")
        cursor.execute(f"SET sql_log_bin = 0, cte_max_recursion_depth = {_BATCH}")
        cursor.execute(
            "CREATE TABLE orders (id BIGINT PRIMARY KEY, customer_id BIGINT NOT NULL,"
            " status ENUM('new','paid','sent','void') NOT NULL, total DECIMAL(12,2) NOT NULL, items INT NOT NULL,"
            " email VARCHAR(100) NOT NULL, note VARCHAR(200), created_at DATETIME(6) NOT NULL, KEY (customer_id))"
        )
        for first in range(1, rows + 1, _BATCH):
            last = min(rows, first + _BATCH - 1)
            cursor.execute(
                f"INSERT INTO orders WITH RECURSIVE n (i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n"
                f" WHERE i < {last}) SELECT i, CRC32(i) % 100000, 1 + i % 4, CRC32(i) % 100000 / 100, 1 + i % 9,"
                " CONCAT('customer', CRC32(i) % 100000, '@example.com'), IF(i % 5, CONCAT('ref ', MD5(i)), NULL),"
                " '2024-01-01' + INTERVAL i * 1000003 MICROSECOND FROM n"
            )
        cursor.execute("ANALYZE TABLE orders")
