"""Print the count and sum of the keys in a binlog, by python-mysql-replication. Arguments: port, file, offset."""

import sys

from pymysqlreplication import BinLogStreamReader
from pymysqlreplication.row_event import WriteRowsEvent

port, file, offset = sys.argv[1:]
stream = BinLogStreamReader(
    {"host": "127.0.0.1", "port": int(port), "user": "root"},
    server_id=1,
    log_file=file,
    log_pos=int(offset),
    resume_stream=True,
    only_events=[WriteRowsEvent],
    only_tables=["orders"],
    freeze_schema=True,
    enable_logging=False,
)
keys = {next(iter(row["values"].values())) for event in stream for row in event.rows}
print(len(keys), sum(keys))
