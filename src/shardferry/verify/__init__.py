"""Prove that a target holds exactly the rows that it should, while the source takes writes, and repair it if not."""

from shardferry.verify.running import verify
from shardferry.verify.verdicts import Sample, Verdict, stored_verdicts, unverified

__all__ = ["Sample", "Verdict", "stored_verdicts", "unverified", "verify"]
