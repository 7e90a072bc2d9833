"""The forms in which platforms carry a Messages call.

A `Dialect` translates a request, a reply, a stream and an error between its platform's form and that of the
Messages API, so that no other code needs to know the platform's. Bedrock's InvokeModel only wraps them.
Converse has blocks of its own, so its dialect also maps each path back to the one that the client wrote.
"""
