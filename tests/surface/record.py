"""Records a release's public surface: one line for each name that a user's script, config or code may rely on.

`PYTHONPATH=tests python -m surface.record COMMIT` runs that commit's code, and writes COMMIT.txt beside this file.
Record each release once, and never edit a record. describe.py says what goes into one.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from support.release import install

if __name__ == "__main__":
    commit, here = sys.argv[1], Path(__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        environment = install(commit, Path(folder))
        lines = subprocess.check_output([sys.executable, here / "describe.py"], env=environment)
    (here / f"{commit}.txt").write_bytes(lines)
