"""Prove that a target holds exactly the rows that it should, while the source takes writes, and repair it if not."""

from shardferry.verify.running import verify
from shardferry.verify.verdicts import Sample, Verdict, unverified

__all__ = ["Sample", "Verdict", "unverified", "verify"]
