"""What the local MySQL and PostgreSQL servers share: a port, a folder, a process and its log."""

import shutil
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from shardferry.errors import ShardferryError

_TIMEOUT_SECONDS = 120


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class LocalServer(ABC):
    """A database server on loopback whose files live in `folder`. Use it as a context manager.

    After `stop`, `start` brings back the same data on the same port.
    """

    # The signal that makes it shut down in good order, and what its driver raises until it takes connections.
    _stop_signal: signal.Signals
    _not_ready: type[Exception]
    # The user to run it as, if not our own.
    _user: str | None = None

    def __init__(self, program: Path, folder: Path, options: Sequence[str] = ()) -> None:
        self.program, self.folder, self.options = program, folder.absolute(), options
        self.port = free_port()
        self.process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def connect(self) -> Any:
        """A superuser's connection, in autocommit."""

    @abstractmethod
    def initialize(self) -> None:
        """Make the data folder. `start` calls it when there is none."""

    @abstractmethod
    def _command(self) -> Sequence[object]: ...

    def start(self) -> None:
        if not (self.folder / "data").exists():
            self.initialize()
        process, deadline = self._launch(self._command()), time.monotonic() + _TIMEOUT_SECONDS
        while True:
            try:
                self.connect().close()
                return
            except self._not_ready as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise self._failure("did not start") from error
                time.sleep(0.05)

    def stop(self) -> None:
        if self.process is not None:
            self.process.send_signal(self._stop_signal)
            self.process.wait(_TIMEOUT_SECONDS)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _prepare_data(self, command: Sequence[object]) -> None:
        if self._launch(command).wait(_TIMEOUT_SECONDS):
            raise self._failure("could not make its data folder")

    def _launch(self, command: Sequence[object]) -> "subprocess.Popen[bytes]":
        self.folder.mkdir(parents=True, exist_ok=True)
        if self._user:
            shutil.chown(self.folder, self._user)
        with (self.folder / "server.log").open("ab") as log:
            # A session of its own keeps Ctrl-C away from the server, so that its clients can stop first.
            self.process = subprocess.Popen(
                [*map(str, command)],
                cwd=self.folder if self._user else None,  # Another user may be unable to read ours.
                user=self._user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.process

    def _failure(self, what: str) -> ShardferryError:
        tail = "\n".join((self.folder / "server.log").read_text(errors="replace").splitlines()[-8:])
        is_shut_out = self._user and "Permission denied" in tail
        remedy = f"It cannot run as root, so give it a folder that the user {self._user} can reach."
        return ShardferryError(f"{self.program} {what}:\n{tail}", remedy=remedy if is_shut_out else None)
