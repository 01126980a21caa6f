"""What MySQL sources and targets share: connections, SQL text and table definitions."""
