"""The cases. Each takes a rig and a sheet, checks every result, and records figures and goals."""
