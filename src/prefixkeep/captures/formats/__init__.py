"""The files that other programs write.

Each is read by a `Format` (`base`), which says whether a record fits it and gives the calls that the record
shows. `table` lists them in the order in which they are tried. `cloudwatch` and `pairs` work with any format:
the one takes a record out of its envelope, and the other joins a request to a response in a later record.
"""
