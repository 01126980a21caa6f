"""A writer's claim on a table is a file lock beside the database: the system frees it the moment the process dies."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from filelock import FileLock, Timeout

from shardferry.errors import ServerError


def locks_folder(database: Path) -> Path:
    real = database.resolve()
    return real.with_name(f".{real.name}.shardferry")


class Claims:
    """The file locks that one stream holds on tables of one target file."""

    def __init__(self, database: Path, workflow: str, source: str) -> None:
        self._folder, self._stream = locks_folder(database), (workflow, source)
        self._locks: dict[str, FileLock] = {}

    def take(self, table: str, seconds: float = 0) -> bool:
        if table not in self._locks:
            name = hashlib.sha256(ascii((*self._stream, table)).encode()).hexdigest()[:32]
            lock = FileLock(self._folder / name, thread_local=False)
            try:
                self._folder.mkdir(exist_ok=True)
                lock.acquire(timeout=seconds)
            except Timeout:
                return False
            except OSError as error:
                cause = f"no lock can be taken in {self._folder}: {error.strerror}"
                raise ServerError(cause, remedy="Make that folder writable.") from error
            self._locks[table] = lock
        return True

    def release(self, tables: Collection[str] | None = None) -> None:
        for table in self._locks.keys() & {*(self._locks if tables is None else tables)}:
            self._locks.pop(table).release()
