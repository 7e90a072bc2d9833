"""Recorded traffic: files in, calls out, and the writer of our own format."""
