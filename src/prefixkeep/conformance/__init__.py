"""Tests an endpoint that is not ours.

`gateway` asks whether a gateway keeps thinking intact, and `probe` asks how a live endpoint treats an edit.
Both send their requests through `endpoint`, and their result is a `checklist.Table` of named checks, not a
report of findings. A check that could show nothing is unknown, and never passes.
"""
