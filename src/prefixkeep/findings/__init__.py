"""What an audit finds, as plain data that every report is a view of.

A `Finding` is one cause under a rule of the `catalog`, however many requests repeat it. It is known again in
other runs by its `fingerprint`, which a `baseline` can accept, and `merging` makes one of several. A `Report`
(`results`) holds the findings with an account of all traffic, from which `verdict` decides.
"""
