"""A local stand-in for the Messages API that runs the preserved-thinking checks.

`http` hands each call to the `service`, which reads it into an `Incoming`. The `engine` validates that, has
the judge check its thinking, and then refuses it or has `replies` write an `Answer`. The `signer` seals each
new block's binding into its signature, so the verdict needs no memory. The service gives the same judgement
to an auditor, which makes the report.
"""
