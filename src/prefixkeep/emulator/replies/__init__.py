"""Makes up replies that keep an agent going, with no model behind them.

The `Responder` makes a reply's blocks from a `Question`, which is what it needs to know of the request. The
`Planner` chooses the calls: the tool that was called least, until the turn's rounds are used up. A call's
arguments are sampled from the tool's schema, with the names that the request offers, and `safe_arguments`
replaces those through which a tool could do harm. The `Writer` signs the blocks and puts them into a message,
with its `usage`. `Progress` records how far the program has come.

Whether a tool may be called rests on its name and the user's patterns alone. Prose is read only to steer,
as when it lists the agents of a handoff, and a wrong guess there costs no more than a wasted call.
"""
