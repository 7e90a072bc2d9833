"""Turns an editing client's requests into append-only ones.

The client has its view of a conversation, and the API has seen ours. For each reply, `records` holds how the
two differed, and no more: the client sends its own messages again. For each request, `known` traces the
replies in it, `recognition` says which of them it may go on from, `sent_history` rebuilds what the API saw
then, and `updates` adds what `changes.plan` allows. The result is a *draft*. `choice` has the judge check it,
and leaves out the thinking that is invalid. `repairer` takes a call through all of this.
"""
