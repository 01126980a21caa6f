"""Measurements of shardferry beside its peers. Run `python -m benchmarks --help`."""
