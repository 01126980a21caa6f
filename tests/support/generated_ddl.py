"""Random schema changes mixed with writes, from a seed."""

from random import Random

import pymysql

from support.generated import LENIENT

_TYPES = (
    *("int", "bigint", "tinyint", "int unsigned", "decimal(12,2)", "double", "float"),
    *("varchar(3)", "varchar(40)", "varchar(40) CHARACTER SET latin1", "char(12)", "text", "varbinary(20)"),
    *("enum('1','2','3')", "enum('1','2','3','4')", "enum('3','2','1')"),
)
_ATTRIBUTES = ("", "", "NOT NULL", "DEFAULT '2'", "NOT NULL DEFAULT '3'", "COMMENT 'x'", "INVISIBLE")
# The server refuses some of the random statements: for a name in use, an index on TEXT, a duplicate, and so on.
_REFUSALS = {1054, 1060, 1061, 1062, 1071, 1072, 1091, 1101, 1138, 1170, 1176, 1264, 1265, 1292, 1366, 1406}


def structure(database, table):
    """The parts of a definition that a target must share, from the server's own catalog."""
    where = f"WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = '{table}'"
    columns = database.run(
        "SELECT COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE, COLUMN_DEFAULT, COLLATION_NAME, EXTRA, COLUMN_COMMENT"
        f" FROM information_schema.COLUMNS {where} AND COLUMN_NAME <> '_source_shard' ORDER BY ORDINAL_POSITION"
    )
    indexes = database.run(
        "SELECT INDEX_NAME, SEQ_IN_INDEX, COLUMN_NAME, NON_UNIQUE, SUB_PART, COLLATION"
        f" FROM information_schema.STATISTICS {where} ORDER BY 1, 2"
    )
    partitions = database.run(
        "SELECT PARTITION_NAME, PARTITION_METHOD, PARTITION_EXPRESSION, PARTITION_DESCRIPTION"
        f" FROM information_schema.PARTITIONS {where} ORDER BY PARTITION_ORDINAL_POSITION"
    )
    comment = database.value(f"SELECT TABLE_COMMENT FROM information_schema.TABLES {where}")
    return columns, indexes, partitions, comment


def assert_followed(c, *tables):
    c.assert_equal(*tables)
    for table in tables or c.source.tables():
        for target in c.targets.values():
            assert structure(target, table) == structure(c.source, table), table


def _clause(random, columns):
    old, new, index = random.choice(columns), random.choice("abcdefgh"), f"i{random.randrange(3)}"
    place = random.choice(["", "", "FIRST", f"AFTER {random.choice([*columns, 'id'])}"])
    definition = f"{random.choice(_TYPES)} {random.choice(_ATTRIBUTES)} {place}"
    return random.choice(
        [
            *[f"ADD {new} {definition}", f"RENAME COLUMN {old} TO {new}"] * 2,
            *[f"DROP COLUMN {old}"] * (len(columns) > 3),
            f"MODIFY {old} {definition}",
            f"CHANGE {old} {new} {definition}",
            f"MODIFY id {random.choice(['int', 'int unsigned', 'bigint'])} NOT NULL {place}",
            f"ALTER {old} SET DEFAULT '1'",
            f"ADD INDEX {index} ({old})",
            f"ADD UNIQUE {index} ({old}, id)",
            f"DROP INDEX {index}",
            f"RENAME INDEX {index} TO i{random.randrange(3)}",
            f"COMMENT '{new}'",
        ]
    )


def _step(c, random, table):
    columns = [name for name in c.source.columns(table) if name != "id"]
    if random.random() < 0.45:
        statement = f"ALTER TABLE {table} " + ", ".join(
            _clause(random, columns) for _ in range(random.choice([1, 1, 2]))
        )
        for database in c.sources.values():
            try:
                database.run(statement)
            except pymysql.MySQLError as error:
                if error.args[0] not in _REFUSALS or database is not c.source:
                    raise
                return
        return
    for key in random.sample(range(40), 3):
        column, value = random.choice(columns), random.choice([1, 2, 3, 77, 1234])
        write = random.choice(
            [
                f"INSERT IGNORE INTO {table} (id, {column}) VALUES ({key}, {value})",
                f"UPDATE IGNORE {table} SET {column} = {value} WHERE id = {key}",
                f"DELETE FROM {table} WHERE id = {key}",
            ]
        )
        c.source_of(key).run(write)


def check_random_ddl(c, seed, *, tables, rounds):
    random, names = Random(seed), [f"t{number}" for number in range(tables)]
    c.each_source(LENIENT)
    for name in names:
        c.each_source(f"CREATE TABLE {name} (a int, id int PRIMARY KEY, b varchar(40), c int NOT NULL)")
        c.insert(name, [(key % 3 or None, key, str(key * 1111), key) for key in range(25)], sharded_by=1)
    c.sync()
    for _ in range(rounds):
        for name in names:
            for _ in range(random.randrange(7)):
                _step(c, random, name)
        c.sync()
        assert_followed(c)
