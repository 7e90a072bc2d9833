"""The Messages API as it travels over HTTP.

A `Call` is a request and its response as they were seen or recorded, on any platform. The `Interpreter` finds
its route, takes it out of its platform's envelope (`dialects`), and has the parser read it. The result is an
`Exchange`, or an `Unread` that says why the call could not be made out. `errors`, `stream` and `betas` hold
the API's own words, events and header values, for those who read them and for the emulator that writes them.
"""
