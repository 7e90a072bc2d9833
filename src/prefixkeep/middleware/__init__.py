"""Middleware for the official SDK's clients."""
