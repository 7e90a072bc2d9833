"""The emulator's side of HTTP.

`app` reads each call. It gives a Messages call, on any platform's route, straight to the service, and
`responses` sends the answer. Files, batches and models are left to `resources`. `fetcher` makes the
emulator's only requests of its own, for URLs that the user allows.
"""
