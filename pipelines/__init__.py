"""Jobs, schedules and the sensor, and the Definitions that hold them together with the assets."""

from shardferry.pipelines.build import build_definitions

__all__ = ["build_definitions"]
