"""What changed since the reply that a request goes on from, and what can be done about it.

`diff` says what changed, and names no rule. `plan` turns each change into remedies, and is the only code that
knows whether an append is possible. Reports word that plan and the repair applies it, so the two cannot
disagree. Nothing here decides what a line of a prompt means, or whether a block is valid.
"""
