"""Write a file of the log whole or not at all. A commit is made only if its name is free, which orders writers."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# A file of the log is written here, under the table's folder, before it gets its name.
DRAFT_FOLDER = "_shardferry_drafts"


def create_on_disk(table: Path, path: str, content: bytes) -> bool:
    """Returns False if the file exists."""
    with _draft(table, content) as draft:
        try:
            # Unlike a rename, a link never replaces a file.
            (table / path).hardlink_to(draft)
        except FileExistsError:
            return False
    return True


def overwrite_on_disk(table: Path, path: str, content: bytes) -> None:
    with _draft(table, content) as draft:
        draft.replace(table / path)


@contextmanager
def _draft(table: Path, content: bytes) -> Iterator[Path]:
    draft = table / DRAFT_FOLDER / uuid.uuid4().hex
    draft.parent.mkdir(exist_ok=True)
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


class ConditionalStore:
    """A table's folder on S3. deltalake's own client offers no conditional write."""

    def __init__(self, uri: str) -> None:
        from obstore.store import S3Store

        self._store: Any = S3Store.from_url(uri)

    def create(self, path: str, content: bytes) -> bool:
        """Returns False if the object exists. That may be this very one, if the client has sent it twice."""
        return self._put(path, content, "create")

    def overwrite(self, path: str, content: bytes) -> None:
        self._put(path, content, "overwrite")

    def _put(self, path: str, content: bytes, mode: str) -> bool:
        from obstore.exceptions import AlreadyExistsError, BaseError

        try:
            self._store.put(path, content, mode=mode, use_multipart=False)
        except AlreadyExistsError:
            return False
        except BaseError as error:
            raise OSError(str(error)) from error
        return True
