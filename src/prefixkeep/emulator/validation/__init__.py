"""What the API refuses before it looks at thinking.

The `validator` runs the checks in the API's order. `parameters` checks the request's own fields, and
`messages` a single message. What depends on the messages before it is carried from node to node in an
`outline`, so a request costs only its new messages.
"""
