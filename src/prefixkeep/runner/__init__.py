"""Runs the user's program."""
