"""Asks a live endpoint how it treats an edit.

`prober` gets real thinking from the endpoint and sends it back. `experiments` uses that to try each rule that
we have only observed or assumed, and `recorded` compares the endpoint's verdict on a capture with ours.
A signature is only ever sent back as the endpoint issued it.
"""
