"""A live move of a small shop, on a throwaway MySQL."""

from shardferry.demo.steps import run_demo

__all__ = ["run_demo"]
