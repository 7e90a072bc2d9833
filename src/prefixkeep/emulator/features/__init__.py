"""The API's features that hold state or change what the model reads.

Each module has one feature's checks, and whatever it keeps between requests. The validator calls them in
the API's order, and a check refuses a request by raising `ApiError`.
"""
