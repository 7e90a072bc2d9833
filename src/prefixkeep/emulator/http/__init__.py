"""The emulator's side of HTTP.

`app` sends Messages calls, on any platform's route, straight to `messages`, and leaves files, batches and
models to `resources`. `fetcher` makes the emulator's only requests of its own, for URLs that the user allows.
"""
