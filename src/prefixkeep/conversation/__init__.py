"""A conversation that can only be appended to, and its store."""
