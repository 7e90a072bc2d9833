"""What has been seen so far: the messages of all requests as one tree, and the replies in it.

`parse` turns a request into a path in the `tree`. Equal messages behind one parent are one node, and a reply
becomes a node when it is seen, so a faithful replay arrives at that same node and needs no comparing.
`replies` holds each reply with its conversation, and `trace` finds the one that a request goes on from. The
`ledger` gives the judge the record of a block by its signature. `memory.History` ties these together under
one limit: it forgets whole conversations, and keeps their blocks' bindings, so a verdict outlasts the diff.
"""
