"""A local stand-in for the Messages API that runs the preserved-thinking checks."""
