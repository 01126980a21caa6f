"""A move of a small shop: live on a throwaway MySQL, or between SQLite files."""

from shardferry.demo.steps import run_demo

__all__ = ["run_demo"]
