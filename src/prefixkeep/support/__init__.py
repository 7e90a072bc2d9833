"""Plumbing that knows nothing of Claude."""
