"""Plumbing that knows nothing of Claude.

Each module does one general job for the packages above: hosting an HTTP application, a SQL database, reading
compressed data and YAML, writing a file safely, signals, threads, a bounded cache, or text. This file imports
none of them, so a command loads only the libraries that it uses.
"""
