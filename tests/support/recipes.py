"""Follow a recipe of the manual as its reader would: save each file, and type each command.

Only addresses are changed. Each host of the recipe becomes a database on one test server, and port 3000 a free one.
"""

import io
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pymysql
from pymysql.constants import ER

from shardferry.local.server import free_port
from support.cluster import Database
from support.cutovers import FENCED
from support.manual import DOCS, code_blocks

RECIPES = DOCS / "recipes"
_BLOCK = re.compile(r"(?:Save\s+(?:this|it)\s+as\s+`([^`]+)`:\s+)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_RUNS_UNTIL_STOPPED = ("shardferry run --follow", "dagster dev", "dg dev")


def _setup_statements():
    """Those that create the account, and those that create the example's tables."""
    blocks = [text for language, text in code_blocks(RECIPES / "before-you-start.md") if language == "sql"]
    return [[each for each in re.sub(r"--.*", "", text).split(";") if each.strip()] for text in blocks]


class Shop:
    """The example database on each of the recipe's hosts, and an application that writes to it.

    `rows` has what the acknowledged writes add up to, by customer and table.
    """

    def __init__(self, server):
        self.server, self.rows, self._databases = server, {}, {}

    def __getitem__(self, host):
        return self._databases.setdefault(host, Database(self.server, f"{host}_shop"))

    def prepare(self, hosts, homes):
        """`homes` gives each customer's host. The other hosts get the account, and no database."""
        (create_user, *grants), tables = _setup_statements()
        with self.server.connect() as connection, connection.cursor() as cursor:
            cursor.execute(create_user)
            for host in hosts:
                for grant in grants:
                    cursor.execute(grant.replace(" shop.", f" {self[host].name}."))
            for host in {*homes.values()}:
                cursor.execute(f"CREATE DATABASE {self[host].name}")
                self[host].run(*tables, "INSERT INTO countries VALUES ('BR'), ('KE')")
        for customer, host in homes.items():
            self.rows[customer] = {
                "customers": [(customer, f"{customer}@example.com")],
                "orders": [],
                "order_items": [],
            }
            self[host].insert("customers", self.rows[customer]["customers"])
            self.order(customer, host)

    def order(self, customer, *hosts):
        """Writes an order to the first of the hosts that takes it, and returns that host."""
        rows = self.rows[customer]
        key = customer * 1000 + len(rows["orders"])
        order, item = (key, customer, "paid", 5), (key + 500, key)
        for host in hosts:
            try:
                self[host].run("BEGIN", f"INSERT INTO orders VALUES {order}", f"INSERT INTO order_items VALUES {item}")
            except pymysql.DatabaseError as error:
                # After `complete`, the old side has renamed its tables, or no longer has the customer.
                assert error.args[0] in (FENCED, ER.NO_SUCH_TABLE, ER.NO_REFERENCED_ROW_2), error
                self[host].run("ROLLBACK")
                continue
            self[host].run("COMMIT")
            rows["orders"].append(order)
            rows["order_items"].append(item)
            return host
        raise AssertionError(f"none of {hosts} takes the writes of customer {customer}")

    def assert_rows(self, homes):
        for host in {*homes.values()}:
            assert self[host].run("SELECT code FROM countries ORDER BY code") == [("BR",), ("KE",)]
            for table in ("customers", "orders", "order_items"):
                expected = [row for customer in homes if homes[customer] == host for row in self.rows[customer][table]]
                assert self[host].run(f"SELECT * FROM {table} ORDER BY id") == sorted(expected), f"{table} on {host}"

    def close(self):
        for database in self._databases.values():
            database.disconnect()


class Terminal(ExitStack):
    """A shell in `folder`, with shardferry's environment active. What it leaves running ends with the block."""

    def __init__(self, folder, server, cli, monkeypatch):
        super().__init__()
        self.folder, self.port, self.running = folder, free_port(), []
        self._server, self._cli, self._monkeypatch = server, cli, monkeypatch
        monkeypatch.chdir(folder)
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def follow(self, name):
        """Yields each command of the recipe with its output, once it has succeeded or has been left running."""
        for file, language, written in _BLOCK.findall((RECIPES / name).read_text()):
            text = re.sub(r"@([\w{}]+)/shop", rf"@127.0.0.1:{self._server.port}/\1_shop", written)
            text = re.sub(r"(:|--port )3000\b", rf"\g<1>{self.port}", text)
            if file:
                (self.folder / file).write_text(text)
                continue
            assert language == "sh", f"the recipe does not say what to do with:\n{written}"
            for line in text.replace("\\\n", "").splitlines():
                yield " ".join(shlex.split(line, comments=True)), self._run(line)

    def _run(self, line):
        program, *arguments = shlex.split(line, comments=True)
        if line.startswith(_RUNS_UNTIL_STOPPED):
            return self._start([program, *arguments])
        if program == "export":
            return self._monkeypatch.setenv(*arguments[0].split("=", 1))
        if program == "shardferry":
            # In this process, which saves a second of start-up for each command. The reader answers yes.
            self._monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
            code, out, err = self._cli(None, *arguments)
        else:
            done = subprocess.run(["sh", "-c", line], capture_output=True, text=True)
            code, out, err = done.returncode, done.stdout, done.stderr
        assert code == 0, f"{line}\n{out}{err}"
        return out + err

    def _start(self, words):
        with (self.folder / f"{words[0]}.log").open("ab") as log:
            process = subprocess.Popen(words, stdout=log, stderr=log, start_new_session=True)
        self.running.append(process)
        self.callback(_end, process)


def _end(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
