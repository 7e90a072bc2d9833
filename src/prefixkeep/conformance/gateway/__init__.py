"""Tests whether a gateway keeps thinking intact.

We play both the client in front of the gateway and the API behind it (`bench`). So each of the `checks` can
compare what was sent with what arrived, in both directions, and needs no real key.
"""
