"""Workers that are cheap to kill: each is forked from a process that has already imported the engine."""

import multiprocessing
import os
import signal
import threading

from shardferry.config import load_config
from shardferry.engine.run import Engine, Stopped, Synced
from shardferry.planning.move import Move
from shardferry.state import ControlStore
from support.engine import tuning

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("shardferry.engine.run", "shardferry.state.migrations", "sqlalchemy.dialects.sqlite"),
        *("shardferry.config", "shardferry.cutover", "shardferry.routes", "shardferry.verify"),
        *("shardferry.connectors.mysql.source.source", "shardferry.connectors.mysql.target.target"),
        *("shardferry.connectors.mysql.fence.fence", "shardferry.connectors.delta.target"),
        *("pandas", "pyarrow.acero", "pytest"),
    ]
)


class Worker:
    """`run` or `run --follow` in a process of its own, which tells each status that it records."""

    def __init__(self, config_path, *, follow=False, is_silent=False):
        """A silent one tells nothing, and so never waits for a test that does not listen."""
        self._news, theirs = _CONTEXT.Pipe(duplex=False)
        arguments = config_path, follow, None if is_silent else theirs, dict(os.environ)
        self._process = _CONTEXT.Process(target=_work, args=arguments, daemon=True)
        self._process.start()
        self.pid = self._process.pid
        theirs.close()

    def await_status(self, condition=lambda status: True, times=1):
        while times:
            assert self._news.poll(60), "the worker is silent"
            times -= bool(condition(self._news.recv()))

    def await_end(self):
        self._process.join(60)
        assert self._process.exitcode == 0

    def signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        """Fails if it had already ended by itself."""
        self._process.kill()
        self._process.join()
        self._news.close()
        assert self._process.exitcode == -signal.SIGKILL

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()


def _work(config_path, follow, pipe, environment):
    # The fork server has the environment of whichever test started it.
    os.environ.clear()
    os.environ.update(environment)
    config, lock = load_config(config_path), threading.Lock()

    def tell(status):
        with lock:
            pipe.send(status)

    with ControlStore(config.state_url) as store:
        engine = Engine(Move(config.workflow("move"), store), tuning=tuning(), observer=pipe and tell)
        engine.outcomes(until=Stopped() if follow else Synced())
