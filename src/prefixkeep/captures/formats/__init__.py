"""The files that other programs write."""
