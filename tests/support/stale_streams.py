"""A stream that goes on writing after a cutover."""

from shardferry.connectors.mysql.target.target import MySQLTarget
from shardferry.connectors.target import Destination, Write
from shardferry.model.schema import rows_of
from shardferry.planning.reverse import reversed_workflow

REFUSAL = "takes the writes of applications now, so its stream may not write"
STALE_ROW = rows_of(["id", "n"], [(b"1", b"99")])


def no_collision(collision):
    raise AssertionError(collision)


class StaleStream:
    """A writer that pays no heed to the cutover record, as one with a restored control store."""

    def __init__(self, made, *, is_reverse=False):
        with made.move() as move:
            self.workflow = reversed_workflow(move.identified()) if is_reverse else move.identified()
        [self.shard] = self.workflow.target.shards
        self.target = MySQLTarget(self.workflow, "-", self.shard)
        self.checkpoint = self.target.claim(["items"])["items"]
        self.destination = Destination(self.checkpoint.table, frozenset(), ("-",), "")
        self.write = Write(self.destination, add=[STALE_ROW])

    def commit(self, write):
        self.target.commit([write], {"items": self.checkpoint}, no_collision)

    def close(self):
        self.target.close()
