"""Dagster's own webserver and daemons in one process, for a test that must be quick. Its arguments: workspace, port.

It differs from `dagster dev` in that the two share their code server, and that the daemons poll more often.
"""

import sys
import threading

from dagster import DagsterInstance
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import WorkspaceFileTarget
from dagster._daemon import controller, sensor
from dagster._daemon.daemon import BackfillDaemon, SensorDaemon
from dagster._daemon.run_coordinator import QueuedRunCoordinatorDaemon
from dagster_webserver.cli import host_dagster_ui_with_workspace_process_context

from support.dagster_servers import eventually, is_listening

POLL_SECONDS = 0.5


def main(workspace, port):
    controller.DEFAULT_DAEMON_INTERVAL_SECONDS = sensor.MIN_INTERVAL_LOOP_TIME = POLL_SECONDS
    with (
        DagsterInstance.get() as instance,
        WorkspaceProcessContext(instance, WorkspaceFileTarget([workspace])) as context,
    ):

        def start_daemons():
            # A tick that finds no webserver would launch a plain run, and no backfill.
            eventually(lambda: is_listening(port))
            daemons = [
                SensorDaemon(instance.get_sensor_settings()),
                BackfillDaemon(instance.get_backfill_settings()),
                QueuedRunCoordinatorDaemon(POLL_SECONDS),
            ]
            controller.DagsterDaemonController(context, daemons)

        threading.Thread(target=start_daemons).start()
        host_dagster_ui_with_workspace_process_context(context, "127.0.0.1", port, "", "warning")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
