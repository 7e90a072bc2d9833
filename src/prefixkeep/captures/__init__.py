"""Reads recorded traffic in any known format, and writes our own.

`reader` finds a file's records, be they lines or the entries of a JSON or YAML document. `dispatch` gives
each record to the first of the `formats` that it fits, and turns the calls that come back into exchanges.
What may hide a call is reported, never skipped. `writer` records calls, without credentials (`record`), in a
file that is safe to kill (`line_file`).
"""
