"""Asks a live endpoint how it behaves."""
