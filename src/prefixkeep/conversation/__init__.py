"""A conversation that can only be appended to, and its store.

A conversation is an immutable `Snapshot`: the prompt and tools as first given, the messages, and a small head
with the settings and whatever waits for the next request. Each method makes a new state, saves it, and only
then takes it on. A `Turn` is one request under way: `additions` gives its new messages, and `requests` the
arguments for the SDK. Only `rewrites` changes earlier messages, and it removes the thinking that the change
would invalidate. `tools` knows which tools are on offer. `synchronous` and `asynchronous` add nothing but the
waiting.
"""
