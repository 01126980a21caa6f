"""Whether Dagster may run a workflow's steps on several machines."""

import dagster as dg


def spreader(instance: dg.DagsterInstance, executor: dg.ExecutorDefinition | None = None) -> str | None:
    """The name of the launcher or executor that may. Dagster's own stay on one machine, and no other is known to."""
    # By its settings, since making a launcher may need a broker or a cluster that this process cannot reach.
    launcher = instance.get_ref().run_launcher_data if instance.is_persistent else None
    if launcher and not _is_dagsters(launcher.module_name):
        return launcher.class_name
    if executor and executor.executor_creation_fn and not _is_dagsters(executor.executor_creation_fn.__module__):
        return f"the executor {executor.name}"
    return None


def _is_dagsters(module: str) -> bool:
    return module.partition(".")[0] == "dagster"
