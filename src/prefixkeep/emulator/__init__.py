"""A local stand-in for the Messages API that runs the preserved-thinking checks.

`http` turns a call into an `Incoming`. The `engine` validates it, has the judge check its thinking, and then
refuses it or has `replies` write an answer. The `signer` seals each new block's binding into its signature,
so the verdict needs no memory. The `service` hands the same judgement to an auditor, which makes the report.
"""
