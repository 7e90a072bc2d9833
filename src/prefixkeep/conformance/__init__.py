"""Tests of somebody else's endpoint."""
