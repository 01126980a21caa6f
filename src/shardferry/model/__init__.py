"""Values only: table schemas, checkpoints, flows and row buffers. Nothing here reads or writes a database."""
