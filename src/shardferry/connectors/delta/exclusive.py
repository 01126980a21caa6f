"""Create a file only if there is none of its name, and whole or not at all. That is what orders Delta's commits."""

import os
import uuid
from pathlib import Path
from typing import Any

# A commit is written here, under the table's folder, before it gets its name in the log.
DRAFT_FOLDER = "_shardferry_drafts"


def create_on_disk(table: Path, path: str, content: bytes) -> bool:
    """Returns False if the file exists."""
    draft = table / DRAFT_FOLDER / uuid.uuid4().hex
    draft.parent.mkdir(exist_ok=True)
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        # Unlike a rename, a link never replaces a file.
        (table / path).hardlink_to(draft)
    except FileExistsError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True


class ConditionalStore:
    """A table's folder on S3. deltalake's own client offers no conditional write."""

    def __init__(self, uri: str) -> None:
        from obstore.store import S3Store

        self._store: Any = S3Store.from_url(uri)

    def create(self, path: str, content: bytes) -> bool:
        """Returns False if the object exists. That may be this very one, if the client has sent it twice."""
        from obstore.exceptions import AlreadyExistsError, BaseError

        try:
            self._store.put(path, content, mode="create", use_multipart=False)
        except AlreadyExistsError:
            return False
        except BaseError as error:
            raise OSError(str(error)) from error
        return True
