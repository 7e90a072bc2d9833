"""Explains a judgement. It never decides whether a block is valid.

A *cause* is one independent reason for which blocks fail or are lost, and `diagnose` gathers those of a
request. For a block that fails, `changes.diff` compares the request with the one that the block was made
behind, and `edits` gives each change its rule. A cause has *places*, by which it is known again in later
requests and in other runs (`fingerprints`). `remedies` lists the ways out, `fix_wording` words them, and
`repairable` says whether the repair takes one. `advice` puts all that on the finding, and `sources` finds the
line of the program that writes the edit.
"""
