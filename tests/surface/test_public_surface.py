"""Whatever a release showed to its users is still there. A later version may add to it."""

import uuid
from pathlib import Path

from surface.describe import describe


def test_todays_surface_contains_that_of_every_release(mysql, tmp_path):
    released = {line for record in Path(__file__).parent.glob("*.txt") for line in record.read_text().splitlines()}
    assert released
    lost = released - describe(mysql, tmp_path, f"t{uuid.uuid4().hex[:10]}")
    assert not lost, "\n".join(["Removed or changed since a release:", *sorted(lost)])
