"""Run a command, and write its wall seconds, CPU seconds and peak megabytes to a file.

A child's peak starts at the size of its parent, so this small process stands between the runner and the command.
"""

import os
import sys
import time

path, *command = sys.argv[1:]
began = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
wall = time.monotonic() - began
with open(path, "w") as file:  # noqa: PTH123
    print(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
