"""Runs the user's program against the emulator or an upstream, and takes the report.

A `Plan` says how the emulator answers in one pass, and how many user turns there are. `Runner` carries out
one plan: it opens a backend and an interceptor, starts the program in a `Sandbox` or unconfined, and lets a
`User` type into it. `Exploration` runs every pass, asks `goals` whether each got where it should, tries it
again in another way if not, and merges the reports.
"""
