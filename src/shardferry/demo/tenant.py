"""The demo of a tenant's move, between two databases that both go on taking other tenants' writes."""

import random
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dagster as dg
from pymysql import MySQLError

from shardferry.config import load_config
from shardferry.demo.jobs import Jobs, say
from shardferry.demo.writer import REFUSED
from shardferry.errors import ShardferryError
from shardferry.local.mysqld import LocalMySQL, find_mysqld
from shardferry.pipelines import build_definitions
from shardferry.pipelines.dev_server import own_home
from shardferry.planning.discovery import discover
from shardferry.planning.move import Move
from shardferry.routes import Routes
from shardferry.state import ControlStore

_WORKFLOW, _TENANT, _ORDERS_EACH, _WRITE_SECONDS = "acme", 7, 1000, 1.0
# By tenant, its database at the start.
_POD_OF = {tenant: "pod1" if tenant <= 10 else "pod2" for tenant in range(1, 21)}
_TABLES = (
    "CREATE TABLE orders (id BIGINT PRIMARY KEY, tenant_id INT NOT NULL, KEY (tenant_id))",
    "CREATE TABLE items (id BIGINT PRIMARY KEY, order_id BIGINT NOT NULL,"
    " FOREIGN KEY (order_id) REFERENCES orders (id))",
)
_CONFIG = """\
keyspaces:
  pod1:
    url: {pod1}
    sharding:
      "*": {{vindex: identity, column: tenant_id}}
      items: {{parent: orders}}
  pod2:
    url: {pod2}
workflows:
  {workflow}: {{source: pod1, target: pod2, tenants: [{tenant}]}}
"""


class _Application:
    """Places orders for all tenants, and asks for the moving tenant's route when a fence refuses one."""

    def __init__(self, server: LocalMySQL, routes: Routes) -> None:
        self._server, self._routes = server, routes
        self.pod_of = dict(_POD_OF)
        # By id, the tenant of each order that was acknowledged. Its one item has the same id.
        self.orders = {id: id % len(_POD_OF) + 1 for id in range(1, _ORDERS_EACH * len(_POD_OF) + 1)}
        self.refusals = 0

    def seed(self) -> None:
        with self._server.connect() as connection, connection.cursor() as cursor:
            for pod in ("pod1", "pod2"):
                for statement in (f"CREATE DATABASE {pod}", f"USE {pod}", *_TABLES):
                    cursor.execute(statement)
                orders = [(id, tenant) for id, tenant in self.orders.items() if self.pod_of[tenant] == pod]
                cursor.executemany("INSERT INTO orders VALUES (%s, %s)", orders)
                cursor.executemany("INSERT INTO items VALUES (%s, %s)", [(id, id) for id, _ in orders])

    @contextmanager
    def writing(self) -> Iterator[None]:
        stop = threading.Event()
        with ThreadPoolExecutor(1, "writer") as pool:
            try:
                future = pool.submit(self._write, stop)
                yield
            finally:
                stop.set()
        future.result()

    def _write(self, stop: threading.Event) -> None:
        chance = random.Random(1)
        with self._server.connect() as connection, connection.cursor() as cursor:
            while not stop.wait(0.01):
                tenant, id = chance.choice([_TENANT, chance.choice([*_POD_OF])]), len(self.orders) + 1
                connection.begin()
                try:
                    cursor.execute(f"INSERT INTO {self.pod_of[tenant]}.orders VALUES (%s, %s)", (id, tenant))
                    cursor.execute(f"INSERT INTO {self.pod_of[tenant]}.items VALUES (%s, %s)", (id, id))
                except MySQLError as error:
                    connection.rollback()
                    if error.args[0] != REFUSED or tenant != _TENANT:
                        raise
                    self.refusals += 1
                    self.pod_of[tenant] = self._routes.shard_for("orders", tenant).keyspace
                else:
                    connection.commit()
                    self.orders[id] = tenant

    def compare(self) -> None:
        say("\nComparing every row with what the application was told had been written")
        say(f"  {'database':<10}{f'tenant {_TENANT}':>10}{'others':>10}")
        with self._server.connect() as connection, connection.cursor() as cursor:
            for pod in ("pod1", "pod2"):
                cursor.execute(f"SELECT id, tenant_id FROM {pod}.orders")
                orders = dict(cursor.fetchall())
                cursor.execute(f"SELECT id FROM {pod}.items")
                items = {id for (id,) in cursor.fetchall()}
                ours = sum(tenant == _TENANT for tenant in orders.values())
                say(f"  {pod:<10}{ours:>10,}{len(orders) - ours:>10,}")
                expected = {id: tenant for id, tenant in self.orders.items() if self.pod_of[tenant] == pod}
                if orders != expected or items != expected.keys():
                    raise ShardferryError(f"{pod} does not hold the rows that it should", remedy="This is a bug.")
        say("  Each order and its item are in exactly one place, and no other tenant's write failed.")


def run_tenant_demo() -> None:
    """Raises ShardferryError if a run fails or a row is misplaced. However it ends, it leaves nothing behind."""
    began = time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shardferry-demo-")))
        program = find_mysqld(say)
        say(f"Starting MySQL ({program})")
        server, path = stack.enter_context(LocalMySQL(program, folder / "mysql")), folder / "shardferry.yaml"
        path.write_text(
            _CONFIG.format(pod1=server.url("pod1"), pod2=server.url("pod2"), workflow=_WORKFLOW, tenant=_TENANT)
        )
        config = load_config(path)
        store, workflow = stack.enter_context(ControlStore(config.state_url)), config.workflow(_WORKFLOW)
        application = _Application(server, Routes(workflow, store))
        say(f"Seeding two databases with {len(_POD_OF) // 2} tenants each, and {_ORDERS_EACH:,} orders for each tenant")
        application.seed()
        say(f"\nThe plan, for tenant {_TENANT} from pod1 to pod2")
        for name, spec in discover(Move(workflow, store)).planned.items():
            say(f"  {name:<8} {spec.plan.reason}")
        instance = stack.enter_context(dg.DagsterInstance.from_config(str(own_home(config))))
        jobs = Jobs(build_definitions(config), instance)
        with application.writing():
            say("\nMoving it through Dagster, while all tenants write")
            jobs.move_rows(f"{_WORKFLOW}_snapshot")
            jobs.move_rows(f"{_WORKFLOW}_stream")
            jobs.run_and_show_log(f"{_WORKFLOW}_verify")
            say("\nSwitching")
            jobs.run_and_show_log(f"{_WORKFLOW}_switch", {"dry_run": False})
            time.sleep(_WRITE_SECONDS)
            say(f"  Tenant {_TENANT} had {application.refusals} refusals, and is on {application.pod_of[_TENANT]}")
            say("\nCompleting")
            jobs.run_and_show_log(f"{_WORKFLOW}_complete", {"dry_run": False})
        application.compare()
        say(f"\nDone in {time.monotonic() - began:.0f} s.")
    say("The server is stopped.")
