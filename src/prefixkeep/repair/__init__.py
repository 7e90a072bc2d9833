"""Turns an editing client's requests into append-only ones, on their way to the API."""
