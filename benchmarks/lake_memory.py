"""Peak memory of `shardferry run` into a lake, at two sizes. Target: under 600 MB, and within 1.3 times."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable
from narrow_table import fill

from shardferry.local.mysqld import LocalMySQL, find_mysqld

_CONFIG = """
keyspaces:
  shop: {{url: "{url}"}}
  lake: {{lake: ./lake}}
workflows:
  copy: {{source: shop, target: lake}}
"""
# A child's peak starts at its parent's size when it forks, so the child reports its own, as of its exec.
_MEASURED = """
import atexit, re
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
from shardferry.cli import main
main()
"""


def peak_megabytes(server: LocalMySQL, rows: int) -> float:
    database = f"rows{rows}"
    fill(server, database, rows)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "shardferry.yaml"
        config.write_text(_CONFIG.format(url=server.url(database)))
        began = time.monotonic()
        command = [sys.executable, "-c", _MEASURED, "run", "-c", os.fspath(config)]
        peak = int(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[-1]) * 1024 / 1e6
        seconds = time.monotonic() - began
        table = DeltaTable(f"{folder}/lake/orders")
        found = pa.table(table.scan(columns=["customer_id"]))
        sizes = pa.table(table.get_add_actions())["size_bytes"].to_pylist()
    with server.connect(database) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT COUNT(*), SUM(customer_id) FROM orders")
        assert cursor.fetchone() == (found.num_rows, pc.sum(found["customer_id"]).as_py())
    print(
        f"{rows:>12,} rows: peak {peak:.0f} MB, {seconds:.1f} s, {len(sizes)} files of up to {max(sizes) / 1e6:.1f} MB"
    )
    return peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the smaller size; the larger is ten times it")
    rows = parser.parse_args().rows
    with LocalMySQL(find_mysqld(), Path(tempfile.mkdtemp(prefix="shardferry-bench-"))) as server:
        small, large = peak_megabytes(server, rows), peak_megabytes(server, 10 * rows)
    print(f"ratio {large / small:.2f}")
    return 0 if large < 600 and large <= 1.3 * small else 1


if __name__ == "__main__":
    sys.exit(main())
