"""Find a server program on PATH, or fetch conda-forge's build into the user's cache."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from shardferry.errors import ShardferryError

_FETCH_TIMEOUT = 900


def on_path(program: str, version: str) -> Path | None:
    """The program on PATH, if its `--version` output matches the regular expression `version`."""
    found = shutil.which(program, path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))
    if found is None:
        return None
    answer = subprocess.run([found, "--version"], capture_output=True, text=True, timeout=30, check=False)
    return Path(found) if re.search(version, answer.stdout) else None


def fetch(program: str, package: str, say: Callable[[str], None] = print, *, cache: Path | None = None) -> Path:
    """The program from the conda-forge `package` (a match spec), installed once and without root."""
    cache = cache or user_cache_path("shardferry")
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / re.sub(r"[^\w.]+", "-", package).strip("-.")
    complete = prefix / ".complete"
    with FileLock(f"{prefix}.lock"):
        if not complete.exists():
            say(f"Fetching {package} from conda-forge into {prefix}")
            shutil.rmtree(prefix, ignore_errors=True)
            command = [sys.executable, "-m", __name__, package, str(prefix)]
            done = subprocess.run(command, capture_output=True, text=True, timeout=_FETCH_TIMEOUT, check=False)
            if done.returncode:
                last_line = (done.stderr.strip().splitlines() or ["no message"])[-1]
                raise ShardferryError(
                    f"could not fetch {package} from conda-forge ({last_line})",
                    remedy=f"Check the network, or put {program} on PATH.",
                )
            complete.touch()
    return prefix / "bin" / program


async def _install(package: str, prefix: str) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    # rattler's threads can crash the interpreter as it shuts down: hence a process of its own, and no shutdown.
    os._exit(0)
