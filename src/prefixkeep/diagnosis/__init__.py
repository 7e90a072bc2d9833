"""Explains a judgement. It never decides whether a block is valid.

A *cause* is one independent reason for which blocks fail or are lost. `causes` finds those of a request: it
has `changes.diff` compare the request with the one that a block was made behind, and `edits` gives each
change its rule. A cause has *places*, by which `fingerprints` knows it again in later requests and in other
runs. `advice` words the remedies, and `sources` finds the line of the program that writes the edit.
"""
