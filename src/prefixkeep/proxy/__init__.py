"""Forwards live traffic, and watches it."""
