"""Takes one call after another into a report.

The `Auditor` is the way in. For each exchange it has the `tracker` judge the request and learn the reply,
traces the request to its conversation, and asks the diagnosis for causes. `accounting` says what the call
means for the verdict, and `coverage` how far the traffic went. `conversation_findings` makes one finding of
a cause that a conversation repeats, and the `tally` adds it all up. A faithful request costs only its new
messages.
"""
