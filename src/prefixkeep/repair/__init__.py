"""Turns an editing client's requests into append-only ones.

The client has its view of a conversation, and the API has seen ours. For each reply, `records` holds how the
two differed, and no more: the client sends its own messages again. For each request, `recognition` finds the
newest reply in it that we know, `sent_history` rebuilds what the API saw then, and `choice` adds what
`changes.plan` allows. The judge has the last word, and the thinking that it finds invalid is left out.
"""
