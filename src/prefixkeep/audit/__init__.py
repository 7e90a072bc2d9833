"""Adds traffic up into a report."""
