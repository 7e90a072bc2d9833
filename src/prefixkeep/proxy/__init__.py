"""Forwards live traffic, and watches it.

`relay` gives each HTTP call a `Forwarding`, which passes bytes on in both directions as they come and keeps a
copy. Under the repair, `repairing` reads the whole request first and sends the repaired one. When a call has
ended, its copy goes to the `observer`, which judges it in a thread of its own, so no request waits for a
verdict. `server` adds the routes for health, `metrics` and the report, whose verdict speaks of a `window`.
"""
