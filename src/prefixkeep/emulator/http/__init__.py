"""The emulator's routes, and its own requests for URLs."""
