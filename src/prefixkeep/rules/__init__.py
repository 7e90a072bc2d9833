"""The checks themselves. Pure: no I/O, no clock, no SDK."""
